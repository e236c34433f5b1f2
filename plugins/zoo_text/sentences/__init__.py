"""The recipes that stand on a sentence encoder."""
