"""TernaryBERT: a BERT whose weights take three values, trained against its own full-precision self."""
