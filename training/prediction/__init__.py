"""A finished run at work: its model and graph, reading a file for it, and writing what it says."""
