"""Every action, with who may take it, its route in the API and its form in the admin."""

from dataclasses import dataclass

from tests.access.scenes import RULE

PEOPLE = "author other_author security owner other_owner auditor"
OVERSEERS = "security auditor"

SKILL, VERSION = "/skills/{name}", "/skills/{name}/versions/{version}"
STATUS, ROLLOUT = f"POST {VERSION}/status", f"PATCH {SKILL}/rollout"
BREAKER = f"POST {VERSION}/breaker"


@dataclass
class Action:
    # Who may, besides an admin.
    allowed: str
    # The method of Scene that makes what it acts on.
    scene: str
    api: str
    # Empty for an action that only programs take.
    form: str
    body: dict
    # Where the form's fields are not the API's.
    fields: dict | None = None
    leaves_an_event: bool = True


def review(role):
    return {"role": role, "decision": "approve", "digest": "{digest}"}


NEWER = {"version": "1.1.0"}
HOLD = {"hold_0": 1, "hold_1": "h"}
WAIVER = {"waive_traffic": True, "reason": "Quiet."}
CALL = {"account": "{account}", "right": "call"}
TOOLSET, HOLDER = "/toolsets/{name}", {"account": "{account}"}
NO_RULES = {"rules.yaml": "W10="}
NEW_ACCOUNT = {"name": "{new}", "roles": ["agent"]}
PROFILE = {"timezone": "Asia/Shanghai", "language": "zh", "access_level": "gold"}
ONE_RULE, ASKED = "/policies/{name}", {"skill": "{name}", "agent": "root"}
CONSENT = {"user": "{id}", "agent": "{account}", "scopes": ["mail"]}
IMPORT, TICKED = "/imports/{id}", {"chosen": "{name}:{digest}"}
SECRET, CONNECTION = "/destinations/{id}/secrets/{name}", "/users/{id}/connections/{provider}"
PROVIDER = {"name": "{new}", "origins": ["{origin}"], "client_id": "skillward", "client_auth": "body"}
PROVIDER |= {"authorize_url": "{origin}/authorize", "token_url": "{origin}/token"}
ACTIONS = {
    "import": Action("author other_author", "api", "POST /imports", "import/do/openapi", {}, leaves_an_event=False),
    "apply a preview": Action("author", "preview", f"POST {IMPORT}/apply", "import/apply", {}, TICKED),
    "ask for an import's review": Action(
        "author", "imported", f"POST {IMPORT}/review-request", "import/ask", {}, TICKED
    ),
    "review an import": Action(
        "security",
        "imported",
        f"POST {IMPORT}/reviews",
        "import/review",
        {"role": "security", "decision": "approve", "digests": {"{name}": "{digest}"}},
        review("security") | TICKED,
    ),
    "stage an import": Action(
        "author owner", "import_secured", f"POST {IMPORT}/status", "import/stage", {"status": "staging"}, TICKED
    ),
    "grant an import": Action("security", "imported", f"POST {IMPORT}/grants", "import/grant", CALL, CALL | TICKED),
    "resume a job": Action(
        "security", "interrupted_job", f"POST {IMPORT}/jobs/{{job}}/resume", "import/resume", {}, {"job": "{job}"}
    ),
    "revoke an import's grants": Action(
        "security",
        "import_granted",
        f"DELETE {IMPORT}/grants",
        "import/revoke",
        CALL,
        {"revoke-account": "{account}", "revoke-right": "call", **TICKED},
    ),
    "set an import's share": Action(
        "owner",
        "import_active",
        f"PATCH {IMPORT}/rollout",
        "import/share",
        {"traffic_ratio": 0.5},
        {"share-traffic_ratio": 50, **TICKED},
    ),
    "pause on drift": Action("owner", "active", ROLLOUT, "rollout/drift", {"pause_on_drift": True}),
    "register a skill": Action("author other_author", "unregistered", "POST /skills", "skill/add", {}),
    "register a version": Action("author", "next_version", "POST /skills", "version/add", {}),
    "delete a draft": Action("author", "dev", f"DELETE {VERSION}", "version/delete", {}),
    "run the checks": Action(
        "author security owner", "dev", f"POST {VERSION}/checks", "version/checks", {}, leaves_an_event=False
    ),
    "ask for review": Action("author", "dev", f"POST {VERSION}/review-request", "version/request_review", {}),
    "security's review": Action("security", "dev", f"POST {VERSION}/reviews", "version/review", review("security")),
    "the owner's review": Action("owner", "staged", f"POST {VERSION}/reviews", "version/review", review("owner")),
    "stage": Action("author owner", "secured", STATUS, "version/stage", {"status": "staging"}),
    "activate": Action(
        "owner", "approved", STATUS, "version/activate", {"status": "active", **WAIVER}, {"ramp": "share", **WAIVER}
    ),
    "deprecate": Action("owner", "active", STATUS, "version/deprecate", {"status": "deprecated"}),
    "deactivate": Action("owner security", "active", STATUS, "version/deactivate", {"status": "inactive"}),
    "restore": Action("owner", "deprecated", STATUS, "version/restore", {"status": "active"}, {"ramp": "share"}),
    "force": Action("", "dev", STATUS, "version/force", {"status": "active", "force": True, "reason": "Urgent."}),
    "override": Action("owner", "active", f"PATCH {VERSION}/overrides", "version/overrides", {"timeout_ms": 900}),
    "move the share": Action(
        "owner", "two_active", ROLLOUT, "rollout/share", {"traffic_ratio": 1, "expected_ratio": 0, **NEWER}
    ),
    "start a ramp": Action(
        "owner", "two_active", ROLLOUT, "rollout/ramp", {"ramp": {}}, {"steps": "100", **HOLD, **NEWER}
    ),
    "stop a ramp": Action("owner", "ramping", ROLLOUT, "rollout/stop_ramp", {"ramp": None}, NEWER),
    "choose testers": Action("owner", "staged", ROLLOUT, "rollout/testers", {"staging_ratio": 0.5}),
    "set shadows": Action("owner", "staged", ROLLOUT, "rollout/shadow", {"shadow": {"ratio": 0.5}}, {"ratio": 50}),
    "ignore a path": Action(
        "owner", "shadowed", ROLLOUT, "rollout/ignore", {"shadow": {"ignore": ["a"]}}, {"path": "a"}
    ),
    "ignore an order": Action(
        "owner", "shadowed", ROLLOUT, "rollout/ignore_order", {"shadow": {"unordered": ["b"]}}, {"path": "b"}
    ),
    "save an example": Action(
        "security", "failed_call", "POST /calls/{id}/example", "call/example", {}, {"shown": "{shown}"}
    ),
    "set the gate": Action(
        "owner",
        "staged",
        ROLLOUT,
        "rollout/gate",
        {"gate": {"min_calls": 1}},
        {"min_calls": 1, "success_rate": 90, **HOLD},
    ),
    "roll back": Action(
        "owner", "two_active", f"POST {SKILL}/rollback", "rollout/rollback", {"reason": "Bad.", **NEWER}
    ),
    "switch off": Action("owner security", "active", f"PATCH {SKILL}", "skill/kill", {"enabled": False}),
    "switch on": Action("owner security", "switched_off", f"PATCH {SKILL}", "skill/revive", {"enabled": True}),
    "open a breaker": Action("owner security", "active", BREAKER, "version/open_breaker", {"state": "open"}),
    "close a breaker": Action("owner security", "degraded", BREAKER, "version/close_breaker", {"state": "closed"}),
    "settle a call": Action(
        "owner security", "unknown_call", "POST /calls/{id}/settlement", "call/settle", {"outcome": "no_effect"}
    ),
    "grant": Action("security", "ungranted", f"POST {SKILL}/grants", "skill/grant", CALL),
    "grant many": Action("security", "ungranted", "POST /grants", "grants/add", {"skills": ["{name}"], **CALL}),
    "revoke": Action("security", "granted", f"DELETE {SKILL}/grants", "skill/revoke", CALL),
    "add a toolset": Action("security", "nothing", "POST /toolsets", "toolset/add", {"name": "{new}"}),
    "edit a toolset": Action("security", "toolset", f"PATCH {TOOLSET}", "toolset/edit", {"description": "Other."}),
    "delete a toolset": Action("security", "toolset", f"DELETE {TOOLSET}", "toolset/delete", {}),
    "grant a toolset": Action("security", "toolset", f"POST {TOOLSET}/grants", "toolset/grant", HOLDER),
    "revoke a toolset": Action("security", "granted_toolset", f"DELETE {TOOLSET}/grants", "toolset/revoke", HOLDER),
    "add a destination": Action(
        "security", "unlisted", "POST /destinations", "destination/add", {"origin": "{origin}"}
    ),
    "edit a destination": Action(
        "security",
        "destination",
        "PATCH /destinations/{id}",
        "destination/edit",
        {"env": ["A_TOKEN"], "queue": "internal"},
    ),
    "delete a destination": Action("security", "destination", "DELETE /destinations/{id}", "destination/delete", {}),
    "set a secret": Action(
        "security",
        "destination",
        f"PUT {SECRET}",
        "destination/secret",
        {"value": "a"},
        {"name": "A_KEY", "value": "a"},
    ),
    "delete a secret": Action(
        "security", "secret", f"DELETE {SECRET}", "destination/delete-secret", {}, {"name": "A_KEY"}
    ),
    "add a provider": Action("security", "oauth_server", "POST /providers", "provider/do/oauth2", PROVIDER),
    "add a provider of keys": Action(
        "security",
        "oauth_server",
        "POST /providers",
        "provider/do/key",
        {"name": "{new}", "kind": "key", "origins": ["{origin}"]},
    ),
    "edit a provider": Action(
        "security",
        "provider",
        "PATCH /providers/{name}",
        "provider/edit",
        {"scopes": ["repo"]},
        PROVIDER | {"name": "", "scopes": "repo"},
    ),
    "delete a provider": Action("security", "provider", "DELETE /providers/{name}", "provider/delete", {}),
    "record a connection": Action("issuer", "connection", f"PUT {CONNECTION}", "", {"access_token": "a"}),
    "remove a connection": Action("issuer security", "connection", f"DELETE {CONNECTION}", "connection/remove", {}),
    "add an account": Action("", "nothing", "POST /accounts", "account/add", NEW_ACCOUNT),
    "edit an account": Action("", "account", "PATCH /accounts/{name}", "account/edit", {"roles": ["owner"]}),
    "issue a key": Action("", "account", "POST /accounts/{name}/keys", "account/issue-key", {}),
    "issue a key by name": Action("", "account", "POST /accounts/{name}/keys", "key/add", {}, {"account": "{name}"}),
    "revoke a key": Action("", "account", "DELETE /accounts/{name}/keys/{id}", "key/revoke", {}),
    "approve a client": Action("security", "client", "PATCH /clients/{id}", "client/approve", {"state": "approved"}),
    "block a client": Action("security", "client", "PATCH /clients/{id}", "client/block", {"state": "blocked"}),
    "unblock a client": Action(
        "security", "blocked_client", "PATCH /clients/{id}", "client/unblock", {"state": "unblocked"}
    ),
    "disconnect a client": Action(
        "security", "client", "DELETE /accounts/{name}/clients/{id}", "account/disconnect", {}, {"client": "{id}"}
    ),
    "add a group": Action("", "nothing", "POST /groups", "group/add", {"name": "{new}"}),
    "edit a group": Action("", "group", "PATCH /groups/{name}", "group/edit", {"members": ["root"]}),
    "delete a group": Action("", "group", "DELETE /groups/{name}", "group/delete", {}),
    "add an end user": Action(
        "issuer", "nothing", "PUT /users/{id}", "user/add", PROFILE, {"user_id": "{id}", **PROFILE}
    ),
    "edit an end user": Action("issuer", "user", "PUT /users/{id}", "user/edit", PROFILE),
    "erase an end user": Action("issuer security", "user", "DELETE /users/{id}", "user/erase", {}),
    "erase by id": Action("issuer security", "user", "DELETE /users/{id}", "user/do/erase", {}, {"user_id": "{id}"}),
    "record a consent": Action(
        "issuer",
        "ungranted",
        "POST /consents",
        "consent/add",
        CONSENT,
        CONSENT | {"expires_in_0": 1, "expires_in_1": "h"},
    ),
    "revoke a consent": Action("issuer security", "consent", "DELETE /consents/{id}", "consent/revoke", {}),
    "decide a call": Action(
        "owner security", "held_call", "POST /calls/{id}/decision", "call/decide", {"decision": "approve"}
    ),
    "add a rule": Action("security", "nothing", "POST /policies", "rule/add", RULE),
    "add a ready-made rule": Action(
        "security", "nothing", "POST /policies", "rule/do/calls-a-minute", RULE, RULE | {"max": 1, "per": "all"}
    ),
    "edit a rule": Action("security", "rule", f"PUT {ONE_RULE}", "rule/edit", RULE | {"message": "No."}),
    "enforce a rule": Action("security", "rule", f"PATCH {ONE_RULE}", "rule/enforce", {"mode": "enforce"}),
    "delete a rule": Action("security", "rule", f"DELETE {ONE_RULE}", "rule/delete", {}),
    "plan a folder": Action(PEOPLE, "nothing", "POST /catalog/plan", "", {"files": NO_RULES}, leaves_an_event=False),
    "apply a folder": Action("security", "planned_rule", "POST /catalog/apply", "", {}),
    "load rules": Action("security", "rule_file", "POST /policies/load", "rule/do/load", {}),
    "add a detector": Action(
        "security", "detector", "POST /detectors", "detector/add", {"name": "{new}", "pattern": "K-2"}
    ),
    "edit a detector": Action("security", "detector", "PATCH /detectors/{name}", "detector/edit", {"pattern": "K-2"}),
    "delete a detector": Action("security", "detector", "DELETE /detectors/{name}", "detector/delete", {}),
    "try the detectors": Action(
        OVERSEERS, "nothing", "POST /detectors/try", "detector/do/try", {"sample": "K-1"}, leaves_an_event=False
    ),
    "simulate": Action(OVERSEERS, "dev", "POST /policies/simulate", "rule/do/simulate", ASKED, leaves_an_event=False),
    "replay": Action(
        OVERSEERS, "rule", "POST /policies/replay", "rule/replay", {"rule": RULE}, {"days": 1}, leaves_an_event=False
    ),
}
