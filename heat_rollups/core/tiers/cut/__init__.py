"""Hours and days are cut from what the scan has stored.

`track` lines up a counter's readings and spans by meter, `loops` cuts hours from them, and `rows` makes a tier's rows.
"""
