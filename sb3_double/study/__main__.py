import sys

from sb3_double.study.cli import main

sys.exit(main())
