"""PyMC and Bambi models as a Model.

`adapter` and `bambi` hold the public functions. The other modules import PyMC, and so are imported
only once it is known to be installed.
"""
