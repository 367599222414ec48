"""Starts the `skillward` command."""

from governance.dependencies import naming_missing_modules


def main() -> None:
    with naming_missing_modules():
        from governance import cli

        cli.main(prog_name="skillward")


if __name__ == "__main__":
    main()
