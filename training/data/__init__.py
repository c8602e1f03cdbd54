"""From shards to a model's inputs, in numpy."""
