"""Adds the client's source, which is part of the server's tree, to the wheel or the sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE = ("__init__.py", "client", "formats/__init__.py", "formats/exact_numbers.py", "formats/files.py")


class ClientSourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if not (root / "PKG-INFO").exists():  # An sdist has the source already.
            for name in _SOURCE:
                build_data["force_include"][str(root.parent / "skills_app" / name)] = (
                    f"skillward_client/skills_app/{name}"
                )
