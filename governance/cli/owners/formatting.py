"""Puts the API's values into words, for the commands that show the same things."""

from typing import Any

from skills_app.formats.exact_numbers import dumps


def as_json(value: Any) -> str:
    return "" if value is None else dumps(value, ensure_ascii=False)


def percent(ratio: float | None) -> str:
    return "" if ratio is None else f"{round(ratio * 100, 2):g}%"


def short_time(text: str | None) -> str:
    """Shortens an ISO time to whole seconds. It stays in the server's time zone, as in the admin."""
    return (text or "")[:19].replace("T", " ")


def state_of(skill: dict[str, Any]) -> str:
    return skill["health"] if skill["enabled"] else "switched off"


def status_of(version: dict[str, Any]) -> str:
    return version["status"] + (" (forced)" if version["forced"] else "")


def review_in_words(review: dict[str, Any]) -> str:
    verb = "approved" if review["decision"] == "approve" else "rejected"
    comment = f": {review['comment']}" if review["comment"] else ""
    return f"{review['reviewer']} ({review['role']}) {verb} it at {short_time(review['at'])}{comment}"


def _package_fields(package: dict[str, Any]) -> dict[str, object]:
    return {
        "Files": [
            f"{file['path']} ({file['size']:,} bytes{', not text' * file['binary']})" for file in package["files"]
        ],
        "Scripts": [file["path"] for file in package["files"] if file["script"]] or "none",
        "Allowed tools": package["allowed_tools"] or "none",
        "Named tools": [f"{name} in {path}" for name, path in package["tools"].items()] or "none",
        "Named hosts": [f"{name} in {path}" for name, path in package["hosts"].items()] or "none",
    }


def version_fields(version: dict[str, Any]) -> dict[str, object]:
    """Returns what a version is and may do, by label."""
    manifest = version["manifest"]
    # The side effects have a line of their own, which also counts those of the skills that it calls.
    execution = {key: value for key, value in manifest.get("execution", {}).items() if key != "side_effects"}
    return {
        "Version": f"{version['name']}@{version['version']}",
        "Kind": version["kind"],
        "Title": manifest.get("title"),
        "Description": manifest.get("description"),
        "Status": f"{status_of(version)} since {short_time(version['status_since'])}",
        "Forced because": version["forced_reason"],
        "Share": percent(version["traffic_ratio"]) if version["status"] == "active" else None,
        "Health": version["health"],
        "Authors": ", ".join(version["authors"]),
        "Execution": [
            f"{key}: {value if isinstance(value, str) else as_json(value)}" for key, value in execution.items()
        ],
        **(_package_fields(version["package"]) if version["package"] else {}),
        "Overrides": [f"{key}: {value}" for key, value in version["overrides"].items()],
        "Side effects": ", ".join(version["side_effects"]),
        "Consents": ", ".join(version["consents"]),
        "Connections": [f"{provider}: {', '.join(scopes)}" for provider, scopes in version["connections"].items()],
        "Needed by": ", ".join(version["needed_by"]),
        "Reviews": list(map(review_in_words, version["reviews"])) or "none",
        "Digest": version["digest"],
    }
