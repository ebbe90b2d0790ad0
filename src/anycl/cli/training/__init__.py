"""The parts of `anycl train`: its data, its loop, and the files that it writes."""
