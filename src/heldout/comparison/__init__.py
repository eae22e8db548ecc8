"""From several scores to a ranking."""
