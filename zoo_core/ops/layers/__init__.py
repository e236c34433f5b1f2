"""The core's operations, each in one file beside its C source."""
