"""The driver: it plans a job's units, has Beam run them, and commits the result."""
