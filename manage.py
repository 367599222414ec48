#!/usr/bin/env python3
"""Django's own commands, on the same home and settings as `skillward`."""

import os
import sys

from django.core.management import execute_from_command_line

from governance.home import StartupError
from governance.startup import create_home

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "governance.settings"
    try:
        if sys.argv[1:2] == ["migrate"]:
            create_home()
        execute_from_command_line(sys.argv)
    except StartupError as error:
        sys.exit(str(error))
