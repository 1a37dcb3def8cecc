"""An opened project folder: its configuration, calendar, files about meters and store. Nothing here knows of steps."""
