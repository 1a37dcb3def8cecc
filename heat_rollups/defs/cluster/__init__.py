"""This package runs a project on several machines, with PostgreSQL and Celery workers."""
