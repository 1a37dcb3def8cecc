"""This package holds the kinds of step, and what is read from their rows: checks, events, survey and closed months."""
