"""This package takes in readings and corrections, from files, sources and the inbox, and can undo an import."""
