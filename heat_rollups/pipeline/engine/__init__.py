"""This package has what all kinds of step share: the gate, batches, carries, recipes, failures and alerts."""
