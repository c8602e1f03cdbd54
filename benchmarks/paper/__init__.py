"""The CAGBERT paper's experiment, for a user who has its graph and datasets."""
