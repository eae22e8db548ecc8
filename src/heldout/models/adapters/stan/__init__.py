"""Stan programs as a Model.

`adapter` holds the public function. It uses these packages, each of which imports only from those
listed before it.

- `language` reads a program's text.
- `running` evaluates and samples a program, and reads its data and draws.
- `analysis` decides, from the text alone, which parts of the density belong to which observation.
- `rewriting` writes the programs that compute those parts.
- `likelihood` runs them, and proves that they add up to the user's density.
"""
