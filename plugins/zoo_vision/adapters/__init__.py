"""The adapters for image models that other libraries saved."""
