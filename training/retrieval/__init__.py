"""Searching a pool of answers: reading it, indexing it, ranking its entries, and scoring a search."""
