"""A run on a labelled file: its scores, its mistakes, and the page that shows them."""
