"""Files, tokens, shards and the Beam job."""
