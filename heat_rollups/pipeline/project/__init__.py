"""This package opens a project folder: its configuration, calendar, files about meters and store. It knows no steps."""
