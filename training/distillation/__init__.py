"""Teaching a small student from a finished run."""
