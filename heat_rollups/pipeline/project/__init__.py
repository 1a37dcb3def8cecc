"""An opened project folder: its configuration, calendar, devices and store. Nothing here knows of steps."""
