"""Files and folders, local or on S3, and their locks."""
