"""Compiled versions (twins) of NumPy code that is slow on large inputs. Each loads Numba."""
