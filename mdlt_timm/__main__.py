import sys

from mdlt_timm.cli import main

if __name__ == "__main__":
    sys.exit(main())
