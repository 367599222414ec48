"""Starts the `skillward` command."""

from governance.installed_packages import exit_on_missing_module


def main() -> None:
    with exit_on_missing_module():
        from governance import cli

        cli.main(prog_name="skillward")


if __name__ == "__main__":
    main()
