"""From a formula as R users type it, and a table, to the arrays of a regression.

Formulaic expands the terms and codes the factors, but sees only placeholders. Expressions are
interpreted here, so neither a formula nor anything in a table is ever run as Python.
"""
