"""Files and folders, local or remote, and their locks."""
