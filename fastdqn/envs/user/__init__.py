"""Users' code: loading it, trusting it, and reporting on it."""
