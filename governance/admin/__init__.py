"""The admin: a module for each screen. Pages only read; every change is a form that calls one action."""

from governance.admin import accounts, calls, destinations, end_users, events, groups, keys, skills, tags, versions

__all__ = ["accounts", "calls", "destinations", "end_users", "events", "groups", "keys", "skills", "tags", "versions"]
