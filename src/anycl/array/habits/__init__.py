"""NumPy's functions beyond the standard, each a short one over the standard's."""
