"""Numerical routines: arrays in, arrays out. Nothing here reads, prints or warns."""
