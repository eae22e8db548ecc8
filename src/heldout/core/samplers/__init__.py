"""Samplers that evaluate many points a call, preconditioned by the curvature at the mode."""
