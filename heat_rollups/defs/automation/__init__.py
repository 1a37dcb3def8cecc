"""This package holds the schedules and sensors that keep the assets current and tell people what is wrong."""
