"""Networks, their outputs and weights, and the Predictor that a checkpoint becomes."""
