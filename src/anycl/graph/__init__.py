"""What a computation is, apart from where it runs: sizes, dtypes, scalar functions and primitives."""
