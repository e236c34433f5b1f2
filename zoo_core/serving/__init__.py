"""`zoo serve`: trained models behind HTTP."""
