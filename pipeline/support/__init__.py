"""Plumbing that all three packages share. It knows nothing of graphs."""
