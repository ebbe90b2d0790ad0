"""Matrix and dot-product units, one object each. docs/units.md says how to add one."""
