"""What a plugin derives from, and what it is handed."""
