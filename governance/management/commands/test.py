import sys

from django.core.management import BaseCommand


class Command(BaseCommand):
    """Replaces Django's test command, which would find none of the pytest tests and report success."""

    def run_from_argv(self, argv: list[str]) -> None:
        sys.exit('The tests run on pytest. Run: make test\nFor some of them: make test ARGS="-k NAME"')
