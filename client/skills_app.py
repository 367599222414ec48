"""Makes `skills_app.client` importable where the server is not installed.

The client's files are in a folder of their own, so that removing one of the two distributions cannot break the other.
Where both are installed, Python prefers the server's package to this module. Editors and type checkers do not run
this module, and find that folder through skillward_client.pth instead.
"""

from pathlib import Path
from pkgutil import extend_path

# A server that is installed as editable comes later on sys.path than this module, and must still win.
__path__ = extend_path([], __name__)[:1] or [str(Path(__file__).with_name("skillward_client") / "skills_app")]
