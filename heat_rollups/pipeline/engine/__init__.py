"""What every step shares: the gate, planning, building, carries, failures and alerts. It knows no kind of step."""
