from django.urls import path

from governance.api import (
    accounts,
    destinations,
    end_users,
    failures,
    grants,
    records,
    releases,
    reviews,
    rollouts,
    skills,
)

_VERSION = "skills/<str:name>/versions/<str:version>"

urlpatterns = [
    path("skills", skills.Skills.as_view()),
    path("skills/<str:name>", skills.OneSkill.as_view()),
    path(_VERSION, skills.OneVersion.as_view()),
    path(f"{_VERSION}/status", releases.VersionStatus.as_view()),
    path(f"{_VERSION}/overrides", releases.Overrides.as_view()),
    path(f"{_VERSION}/breaker", failures.VersionBreaker.as_view()),
    path(f"{_VERSION}/checks", reviews.Checks.as_view()),
    path(f"{_VERSION}/diff", reviews.Diff.as_view()),
    path(f"{_VERSION}/review-request", reviews.ReviewRequest.as_view()),
    path(f"{_VERSION}/reviews", reviews.Reviews.as_view()),
    path("skills/<str:name>/rollout", rollouts.SkillRollout.as_view()),
    path("skills/<str:name>/rollback", rollouts.Rollback.as_view()),
    path("skills/<str:name>/grants", grants.SkillGrants.as_view()),
    path("grants", grants.BulkGrants.as_view()),
    path("accounts", accounts.Accounts.as_view()),
    path("accounts/<str:name>", accounts.OneAccount.as_view()),
    path("accounts/<str:name>/keys", accounts.Keys.as_view()),
    path("accounts/<str:name>/keys/<int:id>", accounts.OneKey.as_view()),
    path("groups", accounts.Groups.as_view()),
    path("groups/<str:name>", accounts.OneGroup.as_view()),
    path("destinations", destinations.Destinations.as_view()),
    path("destinations/<int:id>", destinations.OneDestination.as_view()),
    path("users", end_users.EndUsers.as_view()),
    path("users/<path:id>", end_users.OneEndUser.as_view()),
    path("calls", records.Calls.as_view()),
    path("calls/<str:id>", records.OneCall.as_view()),
    path("calls/<str:id>/settlement", failures.CallSettlement.as_view()),
    path("events", records.Events.as_view()),
]
