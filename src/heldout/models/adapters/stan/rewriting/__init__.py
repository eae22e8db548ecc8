"""Writing the programs that are derived from the user's.

Each is the user's model block with the pieces of the likelihood replaced: by nothing, which leaves
the prior, or by lines that add them to `heldout_terms`, which has a value for each cell.
"""
