"""Many seeds in one launch: their folder, how they share the machine, and their report."""
