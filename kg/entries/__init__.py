"""From a span of text to its entry in the graph."""
