"""This package erases a household's readings and figures from all that the project keeps or has published."""
