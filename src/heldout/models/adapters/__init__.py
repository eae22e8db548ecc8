"""Models of other libraries as a heldout Model, one module per library."""
