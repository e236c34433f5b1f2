"""The MobileNet family."""
