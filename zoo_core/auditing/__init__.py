"""`zoo audit`: the training rows whose labels are most likely wrong."""
