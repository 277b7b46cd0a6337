import sys

from probes.claims import main

sys.exit(main())
