"""What the graph alone can tell of a row: a baseline, a source of labels for raw text, and votes. No torch."""
