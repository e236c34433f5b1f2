"""Keeps compiled graphs from one process to the next."""
