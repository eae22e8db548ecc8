"""The effect of a predictor on the response, averaged over the fitted rows."""
