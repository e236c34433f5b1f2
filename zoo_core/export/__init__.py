"""`zoo export`: graphs and weights for other programs, each read back and compared before it is kept."""
