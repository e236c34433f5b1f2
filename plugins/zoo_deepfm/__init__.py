"""The DeepFM family: predicting clicks, or any column of a table."""
