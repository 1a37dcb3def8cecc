"""Cutting hours and days from what the scan has stored.

`track` lines up a counter's readings and spans by meter, and `loops` cuts hours from them. `shape` is the fleet's
load, by which outages are shared out, and `weigh` settles the doubts that depend on it. `rows` makes a tier's rows.
"""
