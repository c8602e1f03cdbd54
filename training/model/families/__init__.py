"""What differs between families of encoders: embeddings go in, and token states and a pooled state come out."""
