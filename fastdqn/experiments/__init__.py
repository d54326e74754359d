"""Training from Python: one run, a group of seeds, or a sweep, on one rank or many."""
