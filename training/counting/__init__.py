"""Counting what a tagger found in a corpus: its entries, their documents, and the names that are new."""
