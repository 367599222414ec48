"""Functions that use a deployment's Django models directly. `Deployment.inside` runs each in a separate process."""

import asyncio
import itertools
import json
import random
import re
import time
from collections import Counter, defaultdict
from datetime import timedelta
from unittest.mock import AsyncMock, Mock, patch
from uuid import UUID

import lxml.html
from django.contrib import admin
from django.db import connection, transaction
from django.db.backends.signals import connection_created
from django.db.models.signals import post_init
from django.test import Client
from django.urls import get_resolver
from django.utils import timezone

from governance.admin import form_view
from policies.models import HOST, Account, Connection, Consent, DirectoryUser, Provider
from policies.roles import Right
from skills_app import rights
from skills_app.access.actions.directory_groups import create_directory_group
from skills_app.audit.chain import lock_head
from skills_app.calls.checks import history
from skills_app.calls.checks.consents import token_for
from skills_app.calls.snapshot.cache import RowCache, RowKind
from skills_app.calls.snapshot.connections import token_columns
from skills_app.calls.snapshot.entries import Snapshot, refresh_snapshot
from skills_app.calls.storage.records import read_calls
from skills_app.calls.workers.retention import erase_expired
from skills_app.changes.transaction import change
from skills_app.formats.oauth import GrantedTokens
from skills_app.gateway.rest import PATH_ROOTS
from skills_app.imports import drafts
from skills_app.imports.actions import jobs
from skills_app.infra.database import Database, run_steps_now
from skills_app.infra.encryption import sign
from skills_app.infra.ids import first_id_at, uuid7
from skills_app.infra.rows import insert_rows
from skills_app.manifests.manifest import Manifest
from skills_app.metrics.chart_totals import (
    erase_old_chart_totals,
    group_chart_totals,
    save_chart_rows,
    updated_chart_rows,
)
from skills_app.metrics.ended_calls import process_ended_calls
from skills_app.metrics.gate_totals import merge_old_gate_totals, version_totals
from skills_app.models import AccountGrant, Breaker, Call, CallPayload, IdempotencyKey, Import, Ramp, Skill, Version


def forms_with_pages(with_inline=False):
    """Returns the path of each admin list, and of each form that has its own page. A * stands for a row's id."""
    found = []
    for model, model_admin in admin.site._registry.items():
        forms = {f"*/{name}/": form for name, form in model_admin.forms.items()}
        forms |= {f"do/{name}/": form for name, form in model_admin.list_forms.items()}
        forms |= {"add/": model_admin.add_form} if model_admin.add_form else {}
        start = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        found += [start, *(start + path for path, form in forms.items() if with_inline or not form.inline)]
    return found


def route_roots():
    """Returns the first segment of each path that Django or the gateway serves."""

    def roots(patterns):
        for each in patterns:
            found = re.findall(r"[\w.-]+", str(each.pattern))
            yield from found[:1] or roots(getattr(each, "url_patterns", []))

    return sorted({*roots(get_resolver().url_patterns), *PATH_ROOTS})


def query_counts(account, paths):
    client, counts = Client(headers={"Host": "localhost"}), {}
    client.force_login(Account.objects.get(name=account), "django.contrib.auth.backends.ModelBackend")
    # This process runs no calls. A server has its snapshot in memory, so reading it is not counted.
    runtime = Mock(**{"catalog.current.return_value": refresh_snapshot(Snapshot())})
    runtime.submit = lambda work: Mock(result=lambda: work if isinstance(work, Snapshot) else work.close())
    for path in paths:
        # Django's own count would miss the statements of infra/rows.py.
        connection.connection.set_trace_callback((queries := []).append)
        with patch("skills_app.calls.runtime._started", runtime):
            assert client.get(path).status_code == 200, path
        counts[path] = len(queries)
    return counts


def job_queries(batch_id, agent_name):
    """Applies, activates and grants an import as root. Returns each job's number of queries, and SQLite's plans."""
    batch, root = Import.objects.get(pk=batch_id), Account.objects.get(name="root")
    holder, counts, plans = rights.key_of(Account.objects.get(name=agent_name)), {}, set()
    steps = {
        "apply": lambda: jobs.item_job(root, batch, "apply"),
        "move": lambda: jobs.version_job(root, batch, "move", status="active", force=True, reason="A test."),
        "grant": lambda: jobs.version_job(root, batch, "grant", holder=holder, right="call"),
    }
    for name, job in steps.items():
        statements = []

        def note(execute, sql, values, *rest, statements=statements):
            statements.append((sql, values))
            return execute(sql, values, *rest)

        with connection.execute_wrapper(note):
            assert not jobs.run_job(job()).refused
        counts[name] = len(statements)
        with connection.cursor() as cursor:
            for sql, values in statements:
                if sql.startswith(("SELECT", "UPDATE")):
                    plans |= {row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}", values).fetchall()}
    return counts, sorted(plans)


def import_page_counts(batch_id, agent_name):
    """Imports a preview and grants it on its page, as root. Returns how often each costly thing was done."""
    client, path, made = Client(headers={"Host": "localhost"}), f"/admin/skills_app/import/{batch_id}", []
    client.force_login(Account.objects.get(name="root"), "django.contrib.auth.backends.ModelBackend")
    runtime = Mock(**{"catalog.current.side_effect": lambda: refresh_snapshot(Snapshot())})
    runtime.submit = lambda work: Mock(result=lambda: work if isinstance(work, Snapshot) else work.close())

    def press(page, form, status, **entries):
        posted = defaultdict(list)
        for name, value in lxml.html.fromstring(page.content).cssselect("#main form.sw-stack")[0].form_values():
            posted[name].append(value)
        response = client.post(f"{path}/{form}/", posted | entries)
        assert response.status_code == status
        return response

    with (
        patch("skills_app.calls.runtime._started", runtime),
        patch("governance.admin.imports.forms.start_job", jobs.run_job),
        patch.object(drafts, "load_document", wraps=drafts.load_document) as check,
        patch.object(form_view, "preview", wraps=form_view.preview) as preview,
    ):
        press(client.get(f"{path}/change/"), "apply", 302)
        post_init.connect(note := lambda **_: made.append(1), Version)
        page = client.get(f"{path}/change/")
        post_init.disconnect(note, Version)
        press(press(page, "grant", 409, account=agent_name), "grant", 302)
    return {"checks": check.call_count, "previews": preview.call_count, "versions": len(made)}


def rights_held(skill_name, account_names):
    """Returns each account's rights on the skill, as seen by guardian, the snapshot and the admin's two lists."""
    skill, snapshot = Skill.objects.get(name=skill_name), refresh_snapshot(Snapshot())
    readers = (
        lambda account, right: rights.holds(account, right, skill),
        lambda account, right: account in rights.accounts_among(snapshot.skills[skill_name].holders.get(right, ())),
        lambda account, right: snapshot.skills[skill_name].grants(snapshot.callers[account.pk], right),
        lambda account, right: any(
            grant.right == right and grant.holder_key in rights.holder_keys_of(account)
            for grant in rights.grants_on(skill)
        ),
    )
    accounts = [Account.objects.get(name=name) for name in account_names]
    return [[[right for right in Right if holds(account, right)] for account in accounts] for holds in readers]


def _copy(row, **changes):
    fields = (field.attname for field in row._meta.fields if field.name != "id")
    return type(row).objects.create(**{name: getattr(row, name) for name in fields} | changes)


def _copy_skill(original, name, revision):
    skill = _copy(original, name=name, revision=revision)
    _copy(original.rollout, skill_id=skill.pk)
    for grant in AccountGrant.objects.filter(content_object=original):
        _copy(grant, content_object_id=skill.pk)
    for old in original.versions.all():
        document = old.manifest.document | {"name": name}
        new = _copy(old, skill_id=skill.pk, document=json.dumps(document), digest=Manifest(document).digest)
        new.tags.add(*old.tags.all())
        new.authors.add(*old.authors.all())
        for review in old.reviews.all():
            _copy(review, version_id=new.pk, digest=new.digest)
        for breaker in Breaker.objects.filter(version=old):
            _copy(breaker, version_id=new.pk)
        for ramp in Ramp.objects.filter(version=old):
            _copy(ramp, version_id=new.pk, skill_id=skill.pk)


def copy_skills(total):
    """Copies the skills that people registered, with their states, until the catalog has `total` skills."""
    originals = itertools.cycle(Skill.objects.exclude(versions__authors=None).exclude(name__startswith="copy"))
    for first in range(Skill.objects.count(), total, 50):
        with change(HOST) as current:
            for number in range(first, min(first + 50, total)):
                _copy_skill(next(originals), f"copy_{number}", current.revision)
    # Give the servers time to refresh their snapshots.
    time.sleep(1)


def copy_calls(count, days):
    """Spreads copies of ended calls over the last days and all skills. They get chart totals, but no audit links."""
    chance, now = random.Random(count), timezone.now()
    ended = list(Call.objects.filter(ended_at__isnull=False, parent=None, sent_at=None).values()[:1000])
    names = list(Skill.objects.values_list("name", flat=True))
    # A few skills have most of the calls.
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(names) + 1)))
    for first in range(0, count, 10_000):
        calls = []
        for number in range(first, min(first + 10_000, count)):
            at, took = now - timedelta(days=days) * (1 - number / count), round(chance.lognormvariate(4, 0.8))
            own = {"id": UUID(int=first_id_at(at).int | chance.getrandbits(62)), "sequence": 0, "duration_ms": took}
            own |= {"created_at": at, "ended_at": at + timedelta(milliseconds=took)}
            own |= {"user_id": f"user_{chance.randrange(50_000)}", "context_id": f"task_{number // 5}"}
            calls.append(chance.choice(ended) | own | {"skill_name": chance.choices(names, cum_weights=weights)[0]})
        with transaction.atomic():
            insert_rows(Call, calls)
            save_chart_rows(updated_chart_rows(group_chart_totals(calls)))
            erase_old_chart_totals(now)
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")


def histories_at(call_ids, delays):
    """Returns the calls of each skill in each call's history, as one process reads it after each delay in seconds."""

    def read(call_id, delay):
        call = read_calls([call_id])[call_id].call
        call.id, call.created_at = UUID(int=0), timezone.now() + timedelta(seconds=delay)
        with patch.multiple(history, now=lambda: call.created_at, _RECOUNT_EVERY=timedelta.max):
            return {each["skill_name"]: each["calls"] for each in history.read_history(Snapshot(), call)}

    return [[read(UUID(call_id), delay) for delay in delays] for call_id in call_ids]


def reads_of_a_busy_row_among_many():
    """Returns how often a row that is in constant use is read, while twice as many others pass as the cache holds."""
    reads = Counter()
    kind = RowKind("thing", lambda ids: reads.update(ids) or dict.fromkeys(ids))

    async def use(rows):
        for batch in range(40):
            await rows.get(kind, "busy")
            await rows.get_many(kind, [f"{batch} {number}" for number in range(1000)])

    asyncio.run(use(RowCache(Database(1))))
    return reads["busy"]


def _statements_of(key, requests):
    """Sends each method, path and body. Returns the statements of each, and how many connections were opened."""
    from governance.asgi import application

    statements, opened = [], []

    def on_connection(connection, **_):
        opened.append(connection.connection.set_trace_callback(lambda statement: statements[-1].append(statement)))

    async def send_each():
        headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {key}".encode())]
        for method, url, body in requests:
            path, _, query = url.partition("?")
            scope = {"type": "http", "method": method, "path": path, "query_string": query.encode(), "headers": headers}
            statements.append([])
            receive = AsyncMock(return_value={"type": "http.request", "body": json.dumps(body).encode()})
            await application(scope, receive, send := AsyncMock())
            assert send.call_args_list[0].args[0]["status"] < 300

    connection_created.connect(on_connection)
    with patch("governance.asgi.current_runtime", return_value=Mock(**{"catalog.database_unavailable": False})):
        asyncio.run(send_each())
    connection_created.disconnect(on_connection)
    return statements, len(opened)


def costs_of_user_writes(key, agent):
    """Returns the statements of one write of each kind, and how many connections were opened for several writes."""
    consent = "POST", "/api/v1/consents", {"user": "u1", "agent": agent, "scopes": []}
    statements, opened = _statements_of(key, [consent, *[("PUT", f"/api/v1/users/{agent}", {})] * 10])
    return {"consent": len(statements[0]), "profile": len(statements[-1]), "connections": opened}


def costs_of_scim_requests(key, requests):
    """Returns the number of statements of each request, and the tables of people that any of them reads whole."""
    statements, _ = _statements_of(key, requests)
    with connection.cursor() as cursor:
        steps = [
            step[3] for each in itertools.chain(*statements) for step in cursor.execute(f"EXPLAIN QUERY PLAN {each}")
        ]
    scans = {step for step in steps if step.startswith("SCAN") and not re.search("auth_group|CONSTANT|given", step)}
    return list(map(len, statements)), sorted(scans)


def add_directory_users(count, members):
    """Stores people as a directory would, and puts the first of them in the group Everyone. Returns their ids."""
    names = [f"stored-{number}@example.com" for number in range(count)]
    with transaction.atomic():
        accounts = Account.objects.bulk_create(Account(name=n, folded_name=n, user_id=n, password="!") for n in names)
        users = DirectoryUser.objects.bulk_create(
            DirectoryUser(
                id=uuid7(),
                account=account,
                folded_name=account.name,
                external_id=(external_id := f"stored-{account.pk}"),
                subject=external_id,
                document={"userName": account.name, "externalId": external_id, "active": True},
            )
            for account in accounts
        )
    ids = {user.id for user in users[:members]}
    group = create_directory_group(actor=HOST, document={"displayName": "Everyone"}, members=ids)
    return {"users": [str(user.id) for user in users], "group": str(group.id)}


def accounts_in_snapshot():
    return sorted(caller.name for caller in refresh_snapshot(Snapshot()).callers.values())


def add_old_calls(count, payload_characters=0):
    """Adds copies of a call that ended 100 days ago, for the job to chain. Any payloads and keys have expired."""
    call, began = Call.objects.filter(status_code=200).values()[0], timezone.now() - timedelta(days=100)
    for first in range(0, count, 5000):
        calls, payloads = [], []
        for number in range(first, min(first + 5000, count)):
            at = began + timedelta(milliseconds=number)
            pk = UUID(int=first_id_at(at).int | uuid7().int % 2**80)
            own = {"id": pk, "mark": sign("mark", pk), "sequence": None, "created_at": at, "ended_at": at}
            own |= {"user_id": f"user_{number % 1000}", "context_id": f"task_{number // 5}"}
            texts = {part: json.dumps(f"{part} {pk}".ljust(payload_characters)) for part in ("input", "outcome")}
            calls.append(call | own | {f"{part}_hash": sign("payload", text) for part, text in texts.items()})
            payloads.append(texts | {"call_id": pk, "erase_at": began, "sealed": "", "masks_more": False})
        key = {"agent_id": call["agent_id"], "user_id": "", "fingerprint": "", "expires_at": began}
        with transaction.atomic():
            insert_rows(Call, calls)
            if payload_characters:
                insert_rows(CallPayload, payloads)
                insert_rows(IdempotencyKey, [key | {"call_id": each["id"], "key": each["id"].hex} for each in calls])


def erasure_batches():
    """Runs the job that erases once, and returns how many payloads and keys each of its transactions erased."""
    left = [CallPayload.objects.count() + IdempotencyKey.objects.count()]
    left += [CallPayload.objects.count() + IdempotencyKey.objects.count() for _ in erase_expired(timezone.now())]
    return [before - after for before, after in itertools.pairwise(left)]


def merge_totals_in(days):
    """Merges the gates' totals as the job would after so many days. Returns each version's totals before and after."""

    def totals():
        found = (version_totals(each, 0, routed_only=only) for each in Version.objects.all() for only in (False, True))
        return [vars(each) for each in found]

    before = totals()
    run_steps_now(merge_old_gate_totals(timezone.now() + timedelta(days=days)))
    return before, totals()


def chain_everything(not_before=0):
    """Chains what is left. Returns when it ended, its CPU seconds, and the seconds for which it held the head."""
    time.sleep(max(not_before - time.time(), 0))
    cpu, held = time.process_time(), []

    def timed_lock():
        head, locked_at = lock_head(), time.monotonic()
        transaction.on_commit(lambda: held.append(time.monotonic() - locked_at))
        return head

    with patch("skills_app.metrics.ended_calls.lock_head", timed_lock):
        while not process_ended_calls():
            pass
    return time.time(), time.process_time() - cpu, sum(held)


def add_connections(provider_name, agent_name, count):
    """Connects the users u0, u1 and so on, gives the agent their consents, and returns the consents' tokens."""
    provider, agent, now = (
        Provider.objects.get(name=provider_name),
        Account.objects.get(name=agent_name),
        timezone.now(),
    )
    connections, consents, given = [], [], {"agent": agent, "expires_at": now + timedelta(days=1)}
    for user_id in (f"u{number}" for number in range(count)):
        tokens = token_columns(GrantedTokens(f"gho_{uuid7().hex}", f"ghr_{uuid7().hex}", 86_400), now)
        connections.append(Connection(provider=provider, user_id=user_id, scopes=["read"], **tokens))
        consents.append(Consent(id=uuid7(), user_id=user_id, scopes=[f"connection.{provider_name}"], **given))
    for rows in (connections, consents):
        type(rows[0]).objects.bulk_create(rows, batch_size=1000)
    return [token_for(consent.as_entry()) for consent in consents]
