"""Reading tables and readings from files as people save them, and writing tables."""
