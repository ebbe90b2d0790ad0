"""`anycl.jit`: traces a user's function once, and replays it."""
