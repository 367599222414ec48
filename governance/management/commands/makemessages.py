from django.core.management.commands import makemessages


class Command(makemessages.Command):
    """Also finds the messages that are built without Django."""

    xgettext_options = [*makemessages.Command.xgettext_options, "--keyword=msg", "--keyword=phrase"]
    msgmerge_options = [*makemessages.Command.msgmerge_options, "--no-fuzzy-matching", "--sort-output"]
