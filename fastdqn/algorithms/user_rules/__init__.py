"""A user's own loss, TD target and exploration: loaded, traced and checked before training."""
