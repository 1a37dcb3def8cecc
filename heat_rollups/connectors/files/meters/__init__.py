"""What a file says about its meters: which columns hold their keys and fields, and their values and units."""
