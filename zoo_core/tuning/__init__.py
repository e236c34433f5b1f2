"""`zoo tune`: a search for better options, within a time."""
