"""Erasure: removing a household's readings and figures from all that the project keeps or has published."""
