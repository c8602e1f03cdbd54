"""From a table to a dataset's rows and labels."""
