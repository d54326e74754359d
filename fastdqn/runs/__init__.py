"""A run's folder and its logs."""
