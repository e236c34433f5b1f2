"""What every text encoder offers, and the networks that put a head on one."""
