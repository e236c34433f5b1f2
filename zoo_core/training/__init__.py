"""Setting a run up, and the trainer that takes it through its updates."""
