"""Predicting a whole corpus, as a Beam job."""
