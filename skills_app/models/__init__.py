from skills_app.models.alerts import Alert, AlertKind, Channel, ChannelKind, Delivery, DeliveryState
from skills_app.models.breakers import Breaker
from skills_app.models.budgets import Reservation, Spending
from skills_app.models.calls import Call, CallKind, CallPayload, CallState, IdempotencyKey, Settlement, StepResult
from skills_app.models.chain import ChainHead, Link
from skills_app.models.grants import AccountGrant, GroupGrant
from skills_app.models.imports import PLANNED, Drift, Import, ImportItem, ImportKind, ItemState, ToolListing
from skills_app.models.installation import Installation
from skills_app.models.reviews import Decision, Review, ReviewRole
from skills_app.models.rollouts import Ramp, Rollout
from skills_app.models.rollups import Rollup
from skills_app.models.skills import Skill, Status, Tag, Version
from skills_app.models.tallies import Tally

__all__ = [
    "PLANNED",
    "AccountGrant",
    "Alert",
    "AlertKind",
    "Breaker",
    "Call",
    "CallKind",
    "CallPayload",
    "CallState",
    "ChainHead",
    "Channel",
    "ChannelKind",
    "Decision",
    "Delivery",
    "DeliveryState",
    "Drift",
    "GroupGrant",
    "IdempotencyKey",
    "Import",
    "ImportItem",
    "ImportKind",
    "Installation",
    "ItemState",
    "Link",
    "Ramp",
    "Reservation",
    "Review",
    "ReviewRole",
    "Rollout",
    "Rollup",
    "Settlement",
    "Skill",
    "Spending",
    "Status",
    "StepResult",
    "Tag",
    "Tally",
    "ToolListing",
    "Version",
]
