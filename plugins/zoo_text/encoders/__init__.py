"""The encoders that come from other libraries, each with its adapter."""
