"""Which cells are computed together, in what order, and where."""
