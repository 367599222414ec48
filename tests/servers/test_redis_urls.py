"""What REDIS_URL may say, and that Celery and the store both obey it."""

import json
from urllib.parse import urlencode

import pytest

from skills_app.formats.redis_urls import RedisAddress, parse_redis_url
from tests.harness.commands import refused, skillward, stdout_of
from tests.servers.programs import Certificates

KEY = {"SKILLWARD_SECRET_KEY": "k" * 32}
VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("redis://", ([("localhost", 6379)], False, {})),
        ("redis://me:a%2Fb;c@[::1]:7/2", ([("::1", 7)], False, {"username": "me", "password": "a/b;c", "db": 2})),
        ("redis://h?db=4&socket_timeout=9", ([("h", 6379)], False, {"db": 4, "socket_timeout": 9})),
        ("rediss://h", ([("h", 6379)], True, VERIFIED)),
        ("rediss://h?ssl_cert_reqs=CERT_REQUIRED", ([("h", 6379)], True, VERIFIED)),
        ("sentinel://a;sentinel://b:7/1?master_name=m", ([("a", 26379), ("b", 7)], False, {"db": 1}, "m")),
        (
            "sentinel://:p@a/1?master_name=m;sentinel://:p@b/1?sentinel_username=u&sentinel_password=x+y;",
            ([("a", 26379), ("b", 26379)], False, {"password": "p", "db": 1}, "m", "u", "x+y"),
        ),
    ],
)
def test_a_url_is_read(url, address):
    assert parse_redis_url(url) == RedisAddress(*address)


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis+sentinel://:secret@a/m", "must start with redis://"),
        ("sentinel://:secret@a;sentinel://b/0", "?master_name=NAME"),
        ("sentinel://a:26379,b:26379/0?master_name=m", "several hosts"),
        ("sentinel://a;b/0?master_name=m", "several hosts"),
        ("sentinel://a/0;redis://b/0?master_name=m", "several hosts"),
        ("redis://a/0;redis://b/0", "several hosts"),
        ("sentinel://a/mymaster", "must be a whole number"),
        ("sentinel://:secret@a;sentinel://:other@b?master_name=m", "two different values for password"),
        ("redis://a?master_name=m", "must list sentinels"),
        *((f"redis://:secret{sign}x@a/0", "Percent-encode") for sign in "/?#"),
        ("redis://a?ssl_cert_reqs=required", "must start with rediss://"),
        ("rediss://a?ssl_cert_reqs=secret", "required or none"),
        ("rediss://a?ssl_ca_certs=/no/such/file", "ssl_ca_certs must be a readable path"),
        ("rediss://a?ssl_ca_cert=ca.pem", "unknown option ssl_ca_cert."),
    ],
)
def test_a_wrong_url_is_refused_with_the_cause_and_without_its_password(url, words):
    said = refused(skillward("worker", env={"REDIS_URL": url}))
    assert (words in said, "REDIS_URL" in said, "secret" in said) == (True, True, False), said


SEND_WITH_BOTH = """
import contextlib, json
from governance.celery import app
from skills_app.infra.store import shared_store
sent = False
with contextlib.suppress(Exception):
    sent = bool(app.send_task("nothing", queue="jobs"))
print(json.dumps({"celery": sent, "store": shared_store().publish_change()}))
"""


@pytest.mark.slow
def test_celery_and_the_store_both_verify_the_certificate_unless_told_not_to(embedded, tmp_path, request):
    redis = (certificates := Certificates(tmp_path)).start_redis()
    request.addfinalizer(redis.stop)

    def env(host, **options):
        query = urlencode(certificates.options | options)
        return KEY | {"REDIS_URL": f"rediss://{host}:{redis.port}/0?{query}"}

    unknown_authority, other_name = env("127.0.0.1", ssl_ca_certs=""), env("localhost")
    for given, connects in [
        (unknown_authority, False),
        (other_name, False),
        (env("127.0.0.1", ssl_cert_reqs="CERT_REQUIRED"), True),
        (env("localhost", ssl_check_hostname="false"), True),
        (env("localhost", ssl_ca_certs="", ssl_cert_reqs="CERT_NONE"), True),
    ]:
        said = stdout_of(embedded.manage("shell", "--no-imports", "-v", "0", "-c", SEND_WITH_BOTH, env=given))
        assert json.loads(said) == {"celery": connects, "store": connects}, given
    assert "ssl_ca_certs" in refused(embedded.run("worker", env=unknown_authority))
    assert "not valid for 'localhost'" in refused(embedded.run("up", "--port", 0, env=other_name))
