"""Tests with other people's clients and servers. `make test-all` installs them from the lock files in packages/.

They cannot share the project's environment, because their dependencies conflict. So each runs in a process of its own.
"""

import sys
from pathlib import Path

import pytest

PEERS_PYTHON = Path(sys.prefix, "peers/bin/python")
LANGGRAPH_PYTHON = Path(sys.prefix, "langgraph/bin/python")
NODE_MODULES = Path(sys.prefix, "npm/node_modules")


def needs(path):
    """Returns a mark that skips a test unless this peer is installed."""
    return pytest.mark.skipif(not path.exists(), reason=f"It needs {path}, which `make test-all` installs.")
