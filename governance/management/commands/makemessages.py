from django.core.management.commands import makemessages


class Command(makemessages.Command):
    """Django's makemessages, extended to find the text in `msg()` and `phrase()`, which work without Django."""

    xgettext_options = [*makemessages.Command.xgettext_options, "--keyword=msg", "--keyword=phrase"]
    msgmerge_options = [*makemessages.Command.msgmerge_options, "--no-fuzzy-matching", "--sort-output"]
