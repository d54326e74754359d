"""The person at the terminal: what is printed, long waits, and signals."""
