#!/usr/bin/env python3
"""Django's own commands, on the same home and settings as `skillward`."""

import os
import sys

from governance.dependencies import naming_missing_modules
from governance.home import StartupError


def main() -> None:
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    from governance.startup import check_home, create_home

    os.environ["DJANGO_SETTINGS_MODULE"] = "governance.settings"
    # The home holds the secret key, so it must be there before Django reads the settings.
    if sys.argv[1:2] in (["migrate"], ["runserver"]):
        create_home()
    try:
        execute_from_command_line(sys.argv)
    except OperationalError:
        check_home()
        raise


if __name__ == "__main__":
    try:
        with naming_missing_modules():
            main()
    except StartupError as error:
        sys.exit(f"Error: {error}")
