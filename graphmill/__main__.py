"""`python -m graphmill`."""

import sys

from graphmill.cli import main

if __name__ == "__main__":
    sys.exit(main())
