"""An ensemble of multilayer perceptrons for tables."""
