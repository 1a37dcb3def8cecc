"""A metric is a function from frames to frames that runs as a step. The built-in kinds are such functions too."""
