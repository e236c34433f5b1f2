"""`python -m zoo_core` is the command `zoo`. msrun starts programs only through Python."""

import sys

from zoo_core.cli.main import main

sys.exit(main())
