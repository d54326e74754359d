"""Vector machine code for one tile, generated through llvmlite and called by address."""
