"""Reverse-mode differentiation of graphs: a rule for each primitive, and the sweep that applies them."""
