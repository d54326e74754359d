"""The built-in environments, one to a file."""
