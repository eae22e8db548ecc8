"""Posteriors that can be evaluated at new points: Model, built-in fits and adapters."""
