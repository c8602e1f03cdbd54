"""Fine-tuning an encoder from shards."""
