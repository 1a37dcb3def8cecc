"""Single readings: which value counts, which are usable, what corrects them, and how late they come."""
