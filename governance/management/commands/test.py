import sys

from django.core.management import BaseCommand


class Command(BaseCommand):
    """Django's own runner would find none of the tests, and report success."""

    def run_from_argv(self, argv: list[str]) -> None:
        sys.exit('The tests run on pytest. Run: make test\nFor some of them: make test ARGS="-k NAME"')
