"""Readers that model families share."""
