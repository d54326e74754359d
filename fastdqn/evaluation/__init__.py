"""Playing and scoring a policy."""
