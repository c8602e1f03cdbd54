"""The model in torch, and where it runs."""
