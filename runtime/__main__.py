import sys

from stardial._cli import main

sys.exit(main())
