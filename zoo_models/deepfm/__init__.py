"""DeepFM: a factorisation machine and a tower of dense layers."""
