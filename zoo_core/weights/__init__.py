"""Finding, reading and loading weights, ours and foreign."""
