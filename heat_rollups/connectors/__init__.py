"""The connectors read readings from files and sources, and write figures to files and InfluxDB."""
