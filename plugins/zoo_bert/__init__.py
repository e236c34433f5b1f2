"""The BERT family: fine-tuning and pretraining."""
