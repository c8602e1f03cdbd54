"""Graph and dataset files, from bytes to Arrow columns."""
