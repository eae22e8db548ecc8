"""The Numba twin of `core.block`. Importing any module here loads Numba."""
