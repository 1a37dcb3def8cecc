"""How readings and corrections come in: files, deliveries and their undo, sources and the inbox."""
