"""The backends: modules that each run the same program, behind the protocols in `base`."""
