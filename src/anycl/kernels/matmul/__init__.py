"""Matrix products and convolutions: a loader for each operand, a multiply tile, and an epilogue."""
