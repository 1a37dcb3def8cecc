"""The kinds of step: raw, the scan, the tiers, windows, metrics and publishing, and the checks on their rows."""
