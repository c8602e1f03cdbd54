"""report.html, and the warnings about a finished injection."""
