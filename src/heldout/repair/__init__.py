"""Leave-out scores for observations on which importance sampling fails."""
