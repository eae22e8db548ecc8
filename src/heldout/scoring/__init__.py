"""The criteria: from a source to a Score."""
