"""What every step shares: the gate, batches, carries, recipes, failures and alerts. No kind of step is known here."""
