"""This package talks to InfluxDB 1.x, 2.x and 3.x by what they share: InfluxQL on /query, line protocol on /write."""
