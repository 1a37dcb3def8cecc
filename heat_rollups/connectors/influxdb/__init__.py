"""InfluxDB 1.x, 2.x and 3.x, through what they have in common: InfluxQL over /query, line protocol over /write."""
