"""These modules turn readings into rows: the scan, the merge of hours into days, windows, weights and rounding."""
