"""What NVIDIA's own driver offers through inline PTX: matrix units, shuffles and chains."""
