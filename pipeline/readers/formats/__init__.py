"""From bytes to records: compressions, encodings, and a module for each syntax."""
