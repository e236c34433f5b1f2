"""The DeepFM family: predicting clicks."""
