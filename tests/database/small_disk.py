"""A small file system in memory, which a test can really fill."""

import contextlib
import subprocess
import tempfile
from pathlib import Path


class SmallDisk:
    """Raises PermissionError where this process may not mount one."""

    def __init__(self, megabytes):
        self.path = Path(tempfile.mkdtemp(prefix="skillward-disk-"))
        self._ballast = self.path / "ballast"
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=1777", "tmpfs", self.path]
        if subprocess.run(mount, capture_output=True).returncode:
            self.path.rmdir()
            raise PermissionError("It needs the right to mount a tmpfs.")

    def fill(self):
        with self._ballast.open("ab", buffering=0) as file:
            for size in (1 << 20, 4096):
                with contextlib.suppress(OSError):
                    while True:
                        file.write(bytes(size))

    def free(self):
        self._ballast.unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()


def add_spare_log_files(deployment):
    """Gives PostgreSQL's log the spare files that one in use has. If its log cannot grow, PostgreSQL shuts down."""
    if deployment.postgres:
        for _ in range(3):
            deployment.sql("SELECT pg_logical_emit_message(false, 'a', 'a'), pg_switch_wal()")
        deployment.sql("CHECKPOINT")
