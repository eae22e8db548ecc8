"""Finding which parameters of a model are local effects, and choosing how to integrate them."""
