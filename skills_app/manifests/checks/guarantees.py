"""Checks that a manifest's guarantees can be evaluated, and that its examples keep them."""

from collections.abc import Iterator

from policies.expressions import compiled
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import Finding, Severity
from skills_app.manifests.guarantees import find_breaches
from skills_app.manifests.manifest import Guarantee, Manifest
from skills_app.messages import msg, shorten
from skills_app.schemas.paths import find_path_problem


def check_guarantees(written: Document, examples: Document | None, manifest: Manifest) -> list[Finding]:
    findings = [
        finding
        for index, guarantee in enumerate(manifest.guarantees)
        for finding in _check_guarantee(written.at(index), guarantee, manifest, manifest.guarantees[:index])
    ]
    if examples and not any(finding.severity is Severity.ERROR for finding in findings):
        findings += _check_examples(examples, manifest)
    return findings


def _check_guarantee(
    at: Document, guarantee: Guarantee, manifest: Manifest, earlier: list[Guarantee]
) -> Iterator[Finding]:
    name, expression = guarantee.name, compiled(guarantee.holds)
    schemas = {"input": manifest.input_schema, "output": manifest.output_schema}
    if any(other.name == name for other in earlier):
        cause = msg("The name {name} is repeated.", name=name)
        yield at.finding("repeated_key", ("name",), cause, msg("Rename one of the two."))
    problem = shorten(expression.problem, 200)
    if not problem and (others := expression.variables - expression.shadowed_names - set(schemas)):
        problem = msg("it reads {name}, but a guarantee has only input and output", name=min(others))
    elif not problem and not expression.may_be_condition:
        problem = msg("it gives a value of the wrong type")
    if problem:
        cause = msg("The guarantee {name} cannot be used: {cause}.", name=name, cause=problem)
        fix = msg('Write a CEL condition, such as size(output.items) <= input.limit or output["价格"] > 0.')
        yield at.finding("bad_expression", ("holds",), cause, fix)
        return
    for variable, *steps in expression.paths:
        if variable not in expression.shadowed_names and (doubt := find_path_problem(schemas[variable], steps)):
            facts = {"name": name, "variable": variable, "doubt": doubt.cause}
            cause = msg("The guarantee {name} reads the {variable}, {doubt}.", **facts)
            severity = Severity.ERROR if doubt.certain else Severity.ADVICE
            yield at.finding("bad_guarantee", ("holds",), cause, doubt.fix, severity)
    if not guarantee.message:
        cause = msg("The guarantee {name} has no message, so reviewers and agents see only its name.", name=name)
        fix = msg("Add message, with a sentence that says what has gone wrong if it does not hold.")
        yield at.finding("bad_guarantee", (), cause, fix, Severity.ADVICE)


def _check_examples(examples: Document, manifest: Manifest) -> Iterator[Finding]:
    for index, example in enumerate(manifest.examples):
        if "output" not in example:
            continue
        given = manifest.as_in_effect(manifest.as_sent(example["input"]))
        for breach in find_breaches(manifest.guarantees, given, example["output"]):
            cause = msg("Example {n} breaks a guarantee. {why}", n=index + 1, why=breach.describe())
            fix = msg("Correct the example or the guarantee. Guard a field that may be absent with has().")
            yield examples.finding("bad_example", (index, "output"), cause, fix)
