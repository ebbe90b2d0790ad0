"""What formulas compute with: values, areas, and the three places where they can be computed."""
