from skills_app.models.calls import Call, CallKind, CallPayload, CallState, IdempotencyKey
from skills_app.models.grants import AccountGrant, GroupGrant
from skills_app.models.installation import Installation
from skills_app.models.rollouts import Rollout
from skills_app.models.skills import Skill, Status, Tag, Version

__all__ = [
    "AccountGrant",
    "Call",
    "CallKind",
    "CallPayload",
    "CallState",
    "GroupGrant",
    "IdempotencyKey",
    "Installation",
    "Rollout",
    "Skill",
    "Status",
    "Tag",
    "Version",
]
