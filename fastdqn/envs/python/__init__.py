"""A Gymnasium environment, which Python steps."""
