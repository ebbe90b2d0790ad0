"""How each primitive is lowered. Importing this package registers the rules."""

from anycl.compiler.rules import elements, ordering, products, reductions, solves, writes

__all__ = ["elements", "ordering", "products", "reductions", "solves", "writes"]
