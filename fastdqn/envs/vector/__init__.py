"""Gymnasium vector environments, EnvPool among them, as tasks."""
