"""This package works fast on columns, and knows nothing of meters: tables, groups, hashes, packing and loops."""
