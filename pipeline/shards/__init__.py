"""What the pipeline hands to the trainer: Parquet shards and their manifest."""
