"""This package reads what a file says about its meters: their keys, times, values and units."""
