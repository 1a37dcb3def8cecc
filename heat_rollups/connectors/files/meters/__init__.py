"""What a file says about its meters: their keys, their units, and the columns that they have to themselves."""
