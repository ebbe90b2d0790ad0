"""Intel's units, which its driver offers through extensions."""
