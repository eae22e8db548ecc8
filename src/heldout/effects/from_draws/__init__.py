"""What `heldout.integrate` needs: its arguments, and terms that are computed from them."""
