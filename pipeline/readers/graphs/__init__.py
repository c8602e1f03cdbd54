"""From a table to a graph's triples and aliases."""
