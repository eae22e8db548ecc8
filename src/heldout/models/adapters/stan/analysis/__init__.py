"""Dividing a program's log density between its observations and its prior, from the text alone.

- A *piece* is one summand of what a statement adds to the target.
- An *outcome* is a variable of the data that the program gives a distribution.
- A *view* is an outcome as a statement reads it, such as `y`, `y[n]` or `head(y, 5)`.
- A *share* is a piece of the likelihood, with the view to whose elements it belongs.
- A *cell* is an element or a row of an outcome. It is an observation if some share reaches it.
"""
