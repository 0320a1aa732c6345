import sys

from maskfuse.tools.cli import main

sys.exit(main())
