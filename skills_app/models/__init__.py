"""Every model of the app. Other modules import them from here."""

# ruff: noqa: F401
from skills_app.models.alerts import (
    Alert,
    AlertKind,
    Channel,
    ChannelKind,
    Delivery,
    DeliveryState,
    QueueOutage,
    ThrottledTotal,
)
from skills_app.models.archive import ArchivedHistory, ArchiveFile
from skills_app.models.breakers import Breaker
from skills_app.models.budgets import Reservation, Spending
from skills_app.models.calls import (
    Call,
    CallKind,
    CallPayload,
    CallState,
    IdempotencyKey,
    Settlement,
    StepResult,
    UserProof,
)
from skills_app.models.chain import ChainHead, Link, Segment
from skills_app.models.chart_totals import ChartTotals
from skills_app.models.erasures import Erasure
from skills_app.models.found_totals import FoundTotals
from skills_app.models.gate_totals import GateTotals
from skills_app.models.grants import AccountGrant, AccountToolsetGrant, GroupGrant, GroupToolsetGrant
from skills_app.models.guarantee_totals import GuaranteeTotals
from skills_app.models.imports import (
    PLANNED,
    Drift,
    Import,
    ImportItem,
    ImportJob,
    ImportKind,
    ImportRefusal,
    ItemState,
    JobAction,
    JobState,
    UpstreamRequest,
)
from skills_app.models.installation import Installation, Invalidation
from skills_app.models.processes import Process
from skills_app.models.reviews import Review, ReviewDecision, ReviewRole
from skills_app.models.rollouts import Ramp, Rollout
from skills_app.models.shadows import ShadowSample, ShadowTotals
from skills_app.models.skills import FileContent, Skill, Status, Tag, Version
from skills_app.models.submissions import Submission
from skills_app.models.toolsets import Toolset
