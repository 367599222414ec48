#!/usr/bin/env python3
"""Runs Django's management commands, with the same SKILLWARD_HOME and settings as the `skillward` command."""

import os
import sys

from governance.home import StartupError
from governance.installed_packages import exit_on_missing_module


def main() -> None:
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    from governance.startup import check_home, create_home

    os.environ["DJANGO_SETTINGS_MODULE"] = "governance.settings"
    # SKILLWARD_HOME holds the secret key, so the folder must exist before Django reads the settings.
    if sys.argv[1:2] in (["migrate"], ["runserver"]):
        create_home()
    try:
        execute_from_command_line(sys.argv)
    except OperationalError:
        check_home()
        raise


if __name__ == "__main__":
    try:
        with exit_on_missing_module():
            main()
    except StartupError as error:
        sys.exit(f"Error: {error}")
