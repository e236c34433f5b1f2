"""One optimizer update, and the parts that plug into it."""
