"""Plumbing that the commands share: settings, the command line, the console and the process."""
