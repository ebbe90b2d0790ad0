"""The OpenCL kernel families. Each is a `.cl` file, and a Python file that configures it for one use."""
