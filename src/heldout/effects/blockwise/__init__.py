"""Quadrature over each block's effects, for any likelihood and any smooth prior."""
