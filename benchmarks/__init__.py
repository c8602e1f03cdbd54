"""Speed and memory measurements. Not part of the installed package."""
