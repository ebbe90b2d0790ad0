"""Arm's units, which Mali's driver offers through extensions."""
