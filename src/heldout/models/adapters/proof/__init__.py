"""The proof that each term of a likelihood is a density, or a probability, of its observation.

A sampler needs the likelihood only up to a constant, but a score needs all of it. So the outcome
is moved over its whole range at a few posterior draws, and the term is integrated, or summed for
a count. A total of 1 passes. A total that is the same at every draw is a dropped constant, and is
divided out. Nothing here depends on the library, or on how the likelihood is spelt.

- `outcome` says what an adapter must supply.
- `integrals` integrates terms over panels, and `profiles` finds their point masses and limits.
- `readings` tries each range that the outcome may have.
- `proof` chooses the observations to examine, and `result` holds and words what was shown.
"""
