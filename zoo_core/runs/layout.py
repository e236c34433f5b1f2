"""The names in a run's folder. docs/runs.md describes the format."""

RECORD, CONFIG, METRICS, ASSETS = "run.json", "config.toml", "metrics.jsonl", "assets"
CHECKPOINTS, EVENTS, EXPORT, UNFINISHED, LOCK = "checkpoints", "tensorboard", "export", ".creating", ".lock"
GIVEN_DATA = "given-data"  # not `data`, which users often have beside a run's files
LEASE = ".lease"
FOLDS, OUT_OF_FOLD, TUNING, WORKSPACE = "folds.json", "out-of-fold.jsonl", "tuning.json", "zoo-workspace"
FINDINGS = (OUT_OF_FOLD, FOLDS, TUNING)
"""What cross-validation or tuning has found before the run began."""
OWN_FILES = (RECORD, CONFIG, METRICS, ASSETS, CHECKPOINTS, EVENTS, LOCK, GIVEN_DATA, LEASE, *FINDINGS)
"""What only training may write."""
