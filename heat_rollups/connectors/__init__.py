"""Where readings come from and where rollups go."""
