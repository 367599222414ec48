"""PgBouncer, nginx, Redis with sentinels or TLS, and an address that can be moved from one Redis to another."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import trustme

from tests.harness import eventually, free_port
from tests.harness.commands import ROOT
from tests.harness.services import Redis


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class PgBouncer:
    """Wraps a `Postgres`, and can be passed to a deployment instead of it. Settings not given keep their defaults."""

    def __init__(self, postgres, **settings):
        program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        assert program, "pgbouncer is not installed."
        self.postgres, self._port, self._target = postgres, free_port(), urlsplit(postgres.url("")).port
        self._folder = Path(tempfile.mkdtemp(prefix="skillward-pgbouncer-"))
        self._folder.chmod(0o755)
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self._port, "unix_socket_dir": ""}
        settings |= {"auth_type": "trust", "auth_file": "users"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._target}", "[pgbouncer]"]
        (self._folder / "ini").write_text("\n".join(lines + [f"{name} = {value}" for name, value in settings.items()]))
        (self._folder / "users").write_text('"skillward" ""\n')
        # PgBouncer refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        self._process = subprocess.Popen([program, "ini"], cwd=self._folder, user=user, stderr=subprocess.DEVNULL)
        eventually(lambda: _listens(self._port))

    def direct(self, url):
        return url.replace(f":{self._port}/", f":{self._target}/")

    def new_database(self, copy_of=None):
        return self.postgres.new_database(copy_of).replace(f":{self._target}/", f":{self._port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


class Certificates:
    """A private CA, and one certificate from it for 127.0.0.1, which both servers and clients show."""

    def __init__(self, folder):
        authority, ca, certificate, key = trustme.CA(), *(str(folder / name) for name in ("ca", "certificate", "key"))
        authority.cert_pem.write_to_path(ca)
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        self.options = {"ssl_ca_certs": ca, "ssl_certfile": certificate, "ssl_keyfile": key}
        self._arguments = ["--tls-ca-cert-file", ca, "--tls-cert-file", certificate, "--tls-key-file", key]

    def start_redis(self, *arguments, **options):
        """Starts a Redis that speaks only TLS, and demands a client certificate."""
        return Redis(*arguments, *self._arguments, "--tls-replication", "yes", ssl=True, **self.options, **options)


@contextlib.contextmanager
def nginx(folder, certificates, port, changes):
    """Runs deploy/nginx.conf with TLS on this port. Each key of `changes` is a text in the file to be replaced."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    assert program, "nginx is not installed."
    example = (ROOT / "deploy/nginx.conf").read_text()
    changes = changes | {
        "listen 80": f"listen 127.0.0.1:{free_port()}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/certs/example.com.pem": certificates.options["ssl_certfile"],
        "/etc/ssl/private/example.com.key": certificates.options["ssl_keyfile"],
    }
    for old, new in changes.items():
        assert old in example
        example = example.replace(old, new)
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths}\n{example}}}")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(lambda: process.poll() is not None or _listens(port))
            assert process.poll() is None
            yield
        finally:
            process.kill()


class RedisWithSentinels:
    """A master, a replica and a sentinel, with passwords and TLS. The URL's first sentinel is down."""

    def __init__(self, folder):
        certificates, password = Certificates(folder), "master;p@ss"
        shared = ["--dir", folder, "--requirepass", password, "--masterauth", password, "--repl-diskless-sync-delay", 0]
        self.master = certificates.start_redis(*shared, password=password, db=3)
        following = ["--replicaof", "127.0.0.1", self.master.port]
        self.replica = certificates.start_redis(*shared, *following, password=password, db=3)
        eventually(lambda: self.replica.client.info("replication")["master_link_status"] == "up")
        (folder / "sentinel.conf").write_text(
            f"requirepass sentinel+pass\nsentinel monitor main 127.0.0.1 {self.master.port} 1\n"
            f"sentinel auth-pass main {password}\nsentinel down-after-milliseconds main 2000\n"
        )
        self.sentinel = certificates.start_redis(folder / "sentinel.conf", "--sentinel", password="sentinel+pass")
        eventually(lambda: self.sentinel.client.sentinel_slaves("main"))
        hosts = f"sentinels://:master;p%40ss@127.0.0.1:{free_port()};sentinels://127.0.0.1:{self.sentinel.port}"
        self.url = f"{hosts}/3?master_name=main&sentinel_password=sentinel+pass&{urlencode(certificates.options)}"

    def stop(self):
        for each in (self.sentinel, self.replica, self.master):
            each.stop()


class MovableRedis:
    """Two servers behind one address. As with a host name, only new connections follow a change of `current`."""

    def __init__(self, folder):
        self.first, self.second = (Redis("--dir", folder, "--repl-diskless-sync-delay", 0) for _ in range(2))
        self.current, self._listener = self.first, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self.current.port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._listener.close()
        self.first.stop()
        self.second.stop()
