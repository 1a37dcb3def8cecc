"""This package stores readings as small whole numbers, from which they come back bit for bit.

Meters show a few decimals and send on whole seconds. Such numbers compress far better than floats, and far faster.
`tables` packs and unpacks a table's `columns`, and loads the compiled `loops` only when it has to.
"""
