"""Looking after a project: its status, backups, housekeeping, verification, lateness and the demo."""
