"""The admin: a module for each screen. Pages only read; every change is a form that calls one action."""

from governance.admin import (  # noqa: F401  Importing a screen registers it.
    accounts,
    calls,
    channels,
    consents,
    destinations,
    end_users,
    events,
    grants,
    groups,
    imports,
    keys,
    rollouts,
    rules,
    skills,
    tags,
    versions,
)
