"""The names in a run's folder. docs/runs.md describes the format."""

RECORD, CONFIG, METRICS, ASSETS = "run.json", "config.toml", "metrics.jsonl", "assets"
CHECKPOINTS, EVENTS, EXPORT, UNFINISHED, LOCK = "checkpoints", "tensorboard", "export", ".creating", ".lock"
OWN_FILES = (RECORD, CONFIG, METRICS, ASSETS, CHECKPOINTS, EVENTS, LOCK)
"""What only training may write."""
