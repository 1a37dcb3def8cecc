"""Fast work on columns, with no knowledge of meters: tables, groups, hashes, packing and compiled loops."""
