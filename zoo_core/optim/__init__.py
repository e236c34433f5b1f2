"""The built-in optimizers, schedules, clipping and loss scales."""
