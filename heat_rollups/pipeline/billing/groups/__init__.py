"""Figures of several meters together, grouped by a column of devices.csv."""
