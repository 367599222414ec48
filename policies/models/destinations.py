from collections import defaultdict

from django.db import models
from django.utils.translation import gettext_lazy as _

from policies import clock
from policies.destinations import DestinationEntry
from policies.models.accounts import Account


class Destination(models.Model):
    origin = models.CharField(_("origin"), max_length=300, unique=True)
    env = models.JSONField(_("variables"), default=list, blank=True)
    developers = models.ManyToManyField(Account, related_name="+", blank=True, verbose_name=_("developers"))
    max_concurrency = models.PositiveIntegerField(_("most calls at once"), null=True, blank=True)
    # Only the workers that serve this Celery queue run the destination's calls. Empty means the default queue.
    queue = models.CharField(_("queue"), max_length=64, blank=True, default="", db_default="")
    # This holds the certificates rather than a path, since workers on other hosts cannot read this host's files.
    ca_certificates = models.TextField(_("CA certificates"), blank=True)
    # The program and arguments of an MCP server that workers start. It can be set only from the host's command line.
    command = models.JSONField(_("command"), default=list, blank=True)
    # The folder that holds a Python package which is not installed. It too can be set only on the host.
    path = models.TextField(_("folder"), blank=True)

    class Meta:
        verbose_name = _("destination")
        verbose_name_plural = _("destinations")
        ordering = ["origin"]

    def __str__(self) -> str:
        return self.origin

    @classmethod
    def read_entries(cls) -> list[DestinationEntry]:
        """Reads every destination. Each reply about a version needs them, so it builds no model instances."""
        if not (rows := cls.objects.values()):
            return []
        developers: defaultdict[int, set[int]] = defaultdict(set)
        for pk, account_id in cls.developers.through.objects.values_list("destination_id", "account_id"):
            developers[pk].add(account_id)
        secrets: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for pk, name, value in DestinationSecret.objects.values_list("destination_id", "name", "encrypted_value"):
            secrets[pk][name] = value
        return [
            DestinationEntry(
                origin=row["origin"],
                variables=frozenset(row["env"]),
                developer_ids=frozenset(developers[row["id"]]),
                ca_certificates=row["ca_certificates"],
                max_concurrency=row["max_concurrency"],
                command=tuple(row["command"]),
                path=row["path"],
                queue=row["queue"],
                secrets=secrets[row["id"]],
            )
            for row in rows
        ]


class DestinationSecret(models.Model):
    """The value of one of a destination's variables. It is used for that destination only, and is never shown."""

    destination = models.ForeignKey(Destination, models.CASCADE, related_name="secrets")
    name = models.CharField(max_length=128)
    encrypted_value = models.TextField()
    set_by = models.CharField(max_length=150)
    set_at = models.DateTimeField(default=clock.now)

    class Meta:
        verbose_name = _("secret")
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["destination", "name"], name="one_secret")]

    def __str__(self) -> str:
        return self.name
