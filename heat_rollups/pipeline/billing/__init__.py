"""This package makes statements and invoices, closes months, and says which meters are held and why."""
