"""Numba twins of the NumPy code that large inputs wait for. Any module here loads Numba."""
