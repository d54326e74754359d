"""Terminal output, notices during long waits, and signals."""
