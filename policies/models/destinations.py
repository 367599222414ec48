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

    def as_entry(self) -> DestinationEntry:
        return DestinationEntry(
            origin=self.origin,
            variables=frozenset(self.env),
            developer_ids=frozenset(account.pk for account in self.developers.all()),
            ca_certificates=self.ca_certificates,
            max_concurrency=self.max_concurrency,
            command=tuple(self.command),
            path=self.path,
            queue=self.queue,
            secrets={secret.name: secret.encrypted_value for secret in self.secrets.all()},
        )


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
