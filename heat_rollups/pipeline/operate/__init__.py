"""Looking after a project: its status and problems, backups, erasure, verification, lateness and the demo."""
