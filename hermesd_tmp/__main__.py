import sys

from hermesd_tmp.cli.main import main

sys.exit(main())
