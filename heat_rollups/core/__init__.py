"""The core is pure maths, with no I/O, Dagster or clock. Instants and durations are int64 nanoseconds."""
