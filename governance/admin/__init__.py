"""The admin site, by feature. Start with PageAdmin in base.py and ActionForm in forms.py."""

# ruff: noqa: F401  Importing a module registers its pages.
from governance.admin import alerts, audit
from governance.admin.access import (
    accounts,
    clients,
    connections,
    consents,
    destinations,
    end_users,
    grants,
    groups,
    keys,
    providers,
    toolsets,
)
from governance.admin.calls import pages as call_pages
from governance.admin.imports import pages as import_pages
from governance.admin.registry import skills, tags, versions
from governance.admin.releases import rollouts
from governance.admin.rules import detectors
from governance.admin.rules import pages as rule_pages
