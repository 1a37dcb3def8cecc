"""Instants, spans, and the local calendar of hours, days and months."""
