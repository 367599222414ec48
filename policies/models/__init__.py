from policies.models.accounts import BREAKER, HOST, RAMP, Account, Actor, ApiKey
from policies.models.audit import AuditEvent
from policies.models.destinations import Destination
from policies.models.end_users import EndUser

__all__ = ["BREAKER", "HOST", "RAMP", "Account", "Actor", "ApiKey", "AuditEvent", "Destination", "EndUser"]
