"""Building a graph's store."""
