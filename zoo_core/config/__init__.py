"""Options: how they are declared, merged and checked, and the registry of parts."""
