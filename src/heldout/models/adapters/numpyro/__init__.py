"""NumPyro models as a Model.

`adapter` holds the public function. The other modules import NumPyro and JAX, and so are imported
only once those are known to be installed.
"""
