"""Running cells on MindSpore: the device, compiled graphs and their cache, and collectives."""
