"""The scan is the one pass over raw readings.

`reduce` makes each piece small on its own: the gauges' aggregates, and the counters' readings that matter.
`stitch` joins the pieces, and runs the counter rules and `holds` forward from a carry.
"""
