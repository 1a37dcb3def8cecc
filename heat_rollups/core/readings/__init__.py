"""This package tells which value of a reading counts, whether it is usable, what corrects it and how late it is."""
