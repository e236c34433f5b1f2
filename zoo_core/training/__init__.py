"""The runner: setting a run up, and the loop that trains it."""
