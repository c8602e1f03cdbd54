"""Building a dataset's shards."""
