"""Marks the stored versions whose output schema came from an import. Their manifests and digests do not change."""

import json
from collections import defaultdict
from typing import Any

from django.db import migrations


def mark_imported_versions(apps: Any, _: Any) -> None:
    """Marks what an import registered, what has a tool's digest, and later versions that kept such an output schema."""
    versions = apps.get_model("skills_app", "Version").objects
    items = apps.get_model("skills_app", "ImportItem").objects.filter(state="imported")
    registered = set(items.values_list("version", flat=True))
    schemas, marked = defaultdict[int, list[Any]](list), []
    for pk, skill_id, text in versions.order_by("id").values_list("pk", "skill", "document").iterator():
        document = json.loads(text)
        schema = document["contract"].get("output_schema")
        if pk in registered or document["execution"].get("tool_digest") or schema in schemas[skill_id]:
            schemas[skill_id].append(schema)
            marked.append(pk)
    for pk in marked:
        versions.filter(pk=pk).update(is_imported=True)


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0012_mismatches_and_narrow_breakers")]

    operations = [migrations.RunPython(mark_imported_versions, migrations.RunPython.noop)]
