"""A trained policy, which acts and is exported without torch."""
