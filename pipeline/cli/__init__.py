"""The commands' flags, jobs.toml, and what they print."""
