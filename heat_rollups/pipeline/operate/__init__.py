"""This package looks after a project: status, problems, backups, retention, erasure, verification and the demo."""
