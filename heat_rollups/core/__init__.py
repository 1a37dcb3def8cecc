"""Pure maths: no I/O, no Dagster, no clock. Instants and durations are int64 nanoseconds."""
