"""The text formats that InfluxDB writes."""
