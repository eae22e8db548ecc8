"""Evaluating and sampling a Stan program, and reading its data and draws."""
