"""The training loop, and a run's monitor, metrics and stopping."""
