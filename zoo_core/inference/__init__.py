"""Using a trained model: predicting and scoring."""
