"""Networks as torch modules, and the way back to a model file."""
