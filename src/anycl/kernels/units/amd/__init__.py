"""AMD's units, which its own drivers offer as builtins of their compiler."""
