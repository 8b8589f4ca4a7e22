"""`python -m src.train ...` is `fieldbound train ...`."""

import sys

from fieldbound.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
