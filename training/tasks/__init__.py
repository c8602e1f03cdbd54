"""What differs between the tasks: targets, loss, decoding and metrics."""
