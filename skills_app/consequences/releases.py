"""What a version asks of callers that the version which they had did not: consents, connections, input or grants."""

from skills_app.calls.checks.routing import served_shares
from skills_app.calls.snapshot.entries import SkillEntry, Snapshot, VersionEntry
from skills_app.consequences.agents import add_agents_without_steps
from skills_app.consequences.sentences import About, ConsequenceKind, ConsequenceList
from skills_app.consequences.toolsets import add_toolsets_left
from skills_app.manifests.diff import diff_manifests
from skills_app.messages import listed, phrase
from skills_app.schemas.differences import DifferenceKind


def _shares(skill: SkillEntry | None) -> dict[str, float]:
    return {version.number: share for version, share in served_shares(skill) if version} if skill else {}


def add_release_consequences(found: ConsequenceList, before: Snapshot, after: Snapshot, changed: list[str]) -> None:
    for name in changed:
        old, new = _shares(before.skills.get(name)), _shares(after.skills.get(name))
        losing = [before.skills[name].versions[number] for number, share in old.items() if new.get(number, 0) < share]
        for number in (number for number, share in new.items() if share > old.get(number, 0)):
            version = after.skills[name].versions[number]
            add_agents_without_steps(found, after, version)
            if version.manifest.execution.provider and not version.may_use_connections:
                text = phrase("Security has not approved {skills}, so it may use only its own developers' connections.")
                found.add(About.USERS, ConsequenceKind.WARNING, text, version.manifest)
            for earlier in losing:
                _add_new_demands(found, earlier, version)
                add_toolsets_left(found, after, earlier, version)


def _add_new_demands(found: ConsequenceList, old: VersionEntry, new: VersionEntry) -> None:
    if scopes := [scope for scope in new.manifest.consents if scope not in old.manifest.consents]:
        text = phrase("Users who move to {skills} are refused until they consent to {scopes}.")
        found.add(About.USERS, ConsequenceKind.WARNING, text, new.manifest, scopes=listed(scopes))
    for provider, needed in new.manifest.connections.items():
        if provider not in old.manifest.connections or not set(needed) <= set(old.manifest.connections[provider]):
            text = phrase("Users who move to {skills} may be asked to connect their account at {provider}.")
            found.add(About.USERS, ConsequenceKind.WARNING, text, new.manifest, provider=provider)
    changes = diff_manifests(old.manifest, new.manifest)
    if why := next((change.message for change in changes if change.kind is DifferenceKind.BREAKING), None):
        text = phrase("Calls that are made for {number} can fail on {skills}.")
        found.add(About.AGENTS, ConsequenceKind.WARNING, text, new.manifest, detail=why, number=old.number)
