from skills_app.models.breakers import Breaker
from skills_app.models.calls import Call, CallKind, CallPayload, CallState, IdempotencyKey, Settlement
from skills_app.models.grants import AccountGrant, GroupGrant
from skills_app.models.installation import Installation
from skills_app.models.reviews import Decision, Review, ReviewRole
from skills_app.models.rollouts import Ramp, Rollout
from skills_app.models.rollups import CallSequence, Rollup
from skills_app.models.skills import Skill, Status, Tag, Version

__all__ = [
    "AccountGrant",
    "Breaker",
    "Call",
    "CallKind",
    "CallPayload",
    "CallSequence",
    "CallState",
    "Decision",
    "GroupGrant",
    "IdempotencyKey",
    "Installation",
    "Ramp",
    "Review",
    "ReviewRole",
    "Rollout",
    "Rollup",
    "Settlement",
    "Skill",
    "Status",
    "Tag",
    "Version",
]
