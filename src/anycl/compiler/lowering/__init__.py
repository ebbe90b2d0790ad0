"""Turns a graph into kernels. `walk.py` visits the nodes, and the other files hold each primitive's rule."""
