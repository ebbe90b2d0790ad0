"""Rewrites of a graph that keep its value, made before it is lowered."""
