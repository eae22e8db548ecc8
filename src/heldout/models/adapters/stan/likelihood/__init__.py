"""A program's likelihood term by term, and the proof that the terms add up to it."""
