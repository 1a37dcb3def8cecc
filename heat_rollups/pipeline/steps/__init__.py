"""The kinds of step, from raw to publishing, and what is read from their rows: checks, events and closed months."""
