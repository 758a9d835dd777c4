import sys

from marionette_env.cli.main import main

sys.exit(main())
