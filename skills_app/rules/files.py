"""Writes and reads all rules as one YAML file, which can be kept in version control."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings

from policies.models import Rule
from skills_app.errors import Code
from skills_app.manifests.documents import SourceFile, read_document, write_yaml
from skills_app.manifests.findings import Finding, ManifestError
from skills_app.messages import msg
from skills_app.rules.validation import read_rule


def write_rules() -> str:
    # Sorted here, so that the file is the same whatever the database's collation and order of keys.
    rules = sorted(Rule.objects.all(), key=lambda rule: rule.name)
    return write_yaml({"rules": [{key: _sorted_keys(value) for key, value in rule.document.items()} for rule in rules]})


def _sorted_keys(value: Any) -> Any:
    return {key: _sorted_keys(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


class RuleFileError(ManifestError):
    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.code = Code.VALIDATION_FAILED if self.code is Code.MANIFEST_INVALID else self.code


def read_rules(file: SourceFile) -> list[dict[str, Any]]:
    try:
        return _read(file)
    except ManifestError as error:
        raise RuleFileError(error.findings) from None


def _read(file: SourceFile) -> list[dict[str, Any]]:
    document = read_document(file, settings.LIMITS)
    if isinstance(document.value, dict) and list(document.value) == ["rules"]:
        document = document.at("rules")
    if not isinstance(document.value, list):
        fix = msg('Begin with "rules:", and each rule under it with "- name:". For none, write "rules: []".')
        raise ManifestError([document.finding("not_rules", (), msg("The file holds no list of rules."), fix)])
    rules: dict[str, dict[str, Any]] = {}
    findings: list[Finding] = []
    for index, given in enumerate(document.value):
        rule, mistakes = read_rule(given)
        for mistake in mistakes:
            findings.append(document.finding("bad_rule", (index, *mistake.path), str(mistake), mistake.suggestion))
        if not mistakes and rules.setdefault(rule["name"], rule) is not rule:
            problem = msg("The name {name} is repeated.", name=rule["name"])
            findings.append(document.finding("repeated_rule", (index, "name"), problem, msg("Rename one of the two.")))
    if findings:
        raise ManifestError(findings)
    return list(rules.values())
