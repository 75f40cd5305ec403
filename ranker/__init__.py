"""Makes the ranker's models: see docs/selection.md."""
