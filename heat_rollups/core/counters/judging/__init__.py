"""Plain Python for the few steps that are not ordinary: what each counts, and what is in doubt. Start at rules.py."""
