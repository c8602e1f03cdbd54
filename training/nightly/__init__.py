"""Doing all the tables of a jobs.toml, and replacing a run only with one that is no worse."""
