"""How each primitive is lowered. Importing this package registers the rules."""

from anycl.compiler.rules import elements, products, reductions

__all__ = ["elements", "products", "reductions"]
