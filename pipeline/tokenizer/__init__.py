"""Loading a tokenizer, and running it on a batch."""
