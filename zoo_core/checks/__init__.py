"""The contract that every recipe must keep: `zoo check`."""
