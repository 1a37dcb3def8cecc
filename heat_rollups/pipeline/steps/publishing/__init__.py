"""This package keeps targets outside the store level with a step's rows. Each kind of target has a module."""
