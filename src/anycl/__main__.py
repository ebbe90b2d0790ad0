"""Makes `python -m anycl` the `anycl` command."""

import sys

from anycl.cli import main

if __name__ == "__main__":
    sys.exit(main())
