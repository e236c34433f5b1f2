"""The built-in formats. They are found through their entry points, as any plugin's are."""
