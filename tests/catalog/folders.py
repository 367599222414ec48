"""A catalog's folder that a test edits, plans and applies."""

import json

import yaml

from skills_app.manifests.documents import write_yaml


class Checkout:
    def __init__(self, server, path):
        self.server, self.path = server, path

    def write(self, **files):
        """Writes each section's entries, or a text. The key `skills` has manifests."""
        for manifest in files.pop("skills", ()):
            self.put(f"skills/{manifest['name']}/{manifest['version']}.skill.yaml", write_yaml(manifest))
        for name, entries in files.items():
            self.put(f"{name}.yaml", entries if isinstance(entries, str) else write_yaml({name: entries}))
        return self

    def put(self, path, text):
        (self.path / path).parent.mkdir(parents=True, exist_ok=True)
        (self.path / path).write_bytes(text if isinstance(text, bytes) else text.encode())

    def read(self, section):
        return yaml.safe_load((self.path / f"{section}.yaml").read_bytes())[section]

    @property
    def contents(self):
        return {file.relative_to(self.path).as_posix(): file.read_bytes() for file in self.path.rglob("*.yaml")}

    def run(self, command, *options, code=0, account=None, on=None):
        server = on or self.server
        done = server.cli(account or server.admin, command, self.path, *options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr * (code == 1)

    def json(self, command, *options, code=0, account=None, on=None):
        server = on or self.server
        done = server.cli(account or server.admin, command, self.path, "--json", *options)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)


def last_event(server):
    return server.admin.get("/events", limit=1)["results"][0]["id"]
