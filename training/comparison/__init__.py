"""Whether a graph helps: training the views side by side, and judging the differences."""
