"""Networks only: cells, their sizes, and name maps for foreign weights."""
