"""Triples, names and text: the store, linking, and choosing facts."""
