"""What makes a plain call cheap, and that the shortcuts keep the limits and the guarantees."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.harness import eventually
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, id_of, reading, writing
from tests.harness.upstream import Held, UpstreamReply


def call_in_background(pool, server, name, *given, **options):
    return pool.submit(AccountClient(server.url, "", server.agent.key).call, name, *given, **options)


def statements_about(log, call_id):
    """Returns what was sent to the database about one call, in order, until the call's outcome was stored."""
    sent = [json.loads(line) for line in log.read_text().splitlines()]
    own = [each for each in sent if call_id.replace("-", "") in each.replace("-", "")]
    return [each for each in own if "sequence" not in each and "skills_app_link" not in each]


@pytest.mark.slow
@pytest.mark.both_modes
def test_a_plain_call_sends_the_database_four_requests_and_reads_nothing_back(own_server, upstream, tmp_path):
    server = own_server(QUERY_LOG=(log := tmp_path / "queries"))
    name = server.publish(execution=reading(upstream.route().url))
    expect(server.agent.call(name), 200)
    log.touch()
    # A call that a busy machine keeps for over a second is also looked for by the poll, so the best of three counts.
    made = min((statements_about(log, id_of(expect(server.agent.call(name), 200))) for _ in range(3)), key=len)
    beginnings = [each.split()[0].strip(";") for each in made]
    scaled, embedded = ["BEGIN", "BEGIN", "BEGIN", "UPDATE"], ["INSERT", "INSERT", "UPDATE", "UPDATE"]
    assert beginnings == (scaled if server.deployment.postgres else embedded)


@pytest.mark.scaled
def test_a_result_passes_through_redis_encrypted_and_exact_or_not_at_all(server, upstream):
    exact = b'{"note": "\\u4e2d private", "amount": 0.10000000000000000001}'
    long = json.dumps({"note": "private " * 2000}).encode()
    name = server.publish(execution=reading(upstream.route(UpstreamReply(exact), UpstreamReply(long)).url))
    with server.deployment.redis.client.pubsub(ignore_subscribe_messages=True) as listener:
        listener.subscribe("skillward:ended")
        for body, has_result in ((exact, True), (long, False)):
            reply = json.loads(server.agent.call(name).text, parse_float=Decimal)
            assert reply["data"] == json.loads(body, parse_float=Decimal)
            assert reply == json.loads(server.agent.collect(id_of(reply)).text, parse_float=Decimal)
            while id_of(reply) not in (heard := str(eventually(listener.get_message)["data"])):
                pass
            assert (f"{id_of(reply)}:" in heard, "private" in heard) == (has_result, False)


def test_waiting_callers_keep_to_the_workers_limit_and_their_order(own_server, upstream):
    server, first, second = own_server(WORKER_CONCURRENCY=1), Held(), Held()
    route = upstream.route(first, second, UpstreamReply())
    name = server.publish(execution=writing(route.url, **LONG_TIMEOUT))

    def unfinished():
        return [state for (state,) in server.deployment.sql("SELECT state FROM skills_app_call WHERE ended_at IS NULL")]

    with ThreadPoolExecutor() as pool:
        replies = []
        for number in range(4):
            if number == 3:
                first.release()
                eventually(lambda: len(route.heard) == 2)
            replies.append(call_in_background(pool, server, name, {"n": number}))
            expected = ["queued"] * min(number, 2) + ["running"]
            eventually(lambda expected=expected: sorted(unfinished()) == expected)
        second.release()
        assert [each.result().status_code for each in replies] == [200] * 4
    assert [each.json["n"] for each in route.heard] == [0, 1, 2, 3]
    # Calls that are refused as they are stored must give their room back too.
    server.budget(name, 1, amount="1")
    assert [server.agent.call(name).status_code for _ in range(3)] == [200, 429, 429]
    expect(server.agent.call(server.publish()), 200)


@pytest.mark.slow
def test_a_call_that_was_claimed_as_it_was_accepted_outlives_its_process(own_server, upstream):
    server = own_server(LEASE_SECONDS=2)
    read, write = upstream.route(Held(), UpstreamReply()), upstream.route(Held(), UpstreamReply())
    names = [server.publish(execution=kind(r.url, **LONG_TIMEOUT)) for kind, r in ((reading, read), (writing, write))]
    with ThreadPoolExecutor() as pool:
        for name in names:
            call_in_background(pool, server, name, {"n": "7"})
        eventually(lambda: read.heard and write.heard)
        server.deployment.kill_and_restart("up")
    expect(server.agent.collect(read.heard[0].headers["Idempotency-Key"]), 200)
    expect(server.agent.collect(write.heard[0].headers["Idempotency-Key"]), 502, "OUTCOME_UNKNOWN")
    assert ([each.rest for each in read.heard], len(write.heard)) == (["?n=7"] * 2, 1)


def test_a_reply_that_comes_before_the_request_was_read_is_used_and_its_connection_is_not(server):
    early = b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with socket.socket() as listener, ThreadPoolExecutor() as pool:
        # A small segment size keeps the sender's buffer small too, so most of the request stays unsent.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        listener.settimeout(20)
        server.allow(origin := f"http://127.0.0.1:{listener.getsockname()[1]}")
        name, connections = server.publish(execution=writing(f"{origin}/x")), []
        for _ in range(2):
            reply = call_in_background(pool, server, name, {"text": "x" * 900_000})
            connections.append(connection := listener.accept()[0])
            assert connection.recv(7) == b"POST /x"
            connection.sendall(early)
            assert "413" in reply.result().json()["error_message"]
        for connection in connections:
            connection.close()
