"""The parameters that a kernel may take, and the measured results that choose among them."""
