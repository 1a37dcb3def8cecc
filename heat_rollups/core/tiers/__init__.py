"""From readings to rows: the scan, the merge of hours into days, windows, weights and rounding."""
