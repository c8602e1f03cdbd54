"""From texts to their tokens and facts."""
