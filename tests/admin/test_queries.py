"""Each page makes a known number of queries, which does not grow with the number of skills and calls."""

import pytest

from tests.harness import eventually
from tests.harness.crawling import crawlable_showcase, every_page, kind_of

# By section, each kind of page with the most queries that any such page of the showcase makes. A dot is the section.
QUERIES = {
    "": ". 42, connect/ 5, login/ 1, password_change/ 2, workers/ 6",
    "/": "consents 5, consents/password 2, me 11, me/connections/* 5, me/password 2",
    "auth/group/": ". 6, */change/ 9, */delete/ 44, */edit/ 42, add/ 6",
    "policies/account/": ". 7, */change/ 15, */disconnect/ 9, */edit/ 36, */issue-key/ 35, add/ 4, do/agent/ 56",
    "policies/apikey/": ". 6, */change/ 6, */revoke/ 31, add/ 6",
    "policies/auditevent/": ". 7, */change/ 5",
    "policies/connection/": ". 7, */change/ 5, */remove/ 15",
    "policies/consent/": ". 6, */change/ 6, */revoke/ 14, add/ 6",
    "policies/destination/": ". 8, */change/ 7, */delete/ 36, */delete-secret/ 10, */edit/ 29, */secret/ 7, add/ 6",
    "policies/detector/": ". 6, */change/ 6, */delete/ 12, */edit/ 17, add/ 4, do/try/ 4",
    "policies/enduser/": ". 7, */change/ 5, */edit/ 14, */erase/ 48, add/ 4, do/erase/ 4",
    "policies/oauthclient/": ". 6, */approve/ 13, */block/ 16, */change/ 6, */unblock/ 13",
    "policies/provider/": (
        ". 6, */change/ 6, */delete/ 35, */edit/ 22, */register/ 5, do/key/ 4, do/mcp/ 4, do/oauth2/ 4"
    ),
    "policies/rule/": (
        ". 6, */change/ 7, */delete/ 21, */edit/ 19, */enforce/ 23, */observe/ 23, */replay/ 5, add/ 5, "
        "do/approval-above/ 4, do/calls-a-minute/ 20, do/consented-recipients/ 4, do/daily-spend/ 4, "
        "do/forbidden-values/ 4, do/load/ 4, do/no-write-after-read/ 4, do/premium-only/ 20, do/simulate/ 7, "
        "do/proven-user/ 20, do/working-hours/ 20, do/mask-personal-data/ 28, do/mask-fields/ 4, "
        "do/withhold-hidden-text/ 20, do/no-write-after-personal-data/ 27"
    ),
    "skills_app/accountgrant/": ". 8, add/ 11, matrix/ 11",
    "skills_app/alert/": ". 6, */change/ 6",
    "skills_app/call/": ". 8, */change/ 19, */decide/ 22, */example/ 16, */settle/ 7",
    "skills_app/channel/": ". 6, */change/ 6, */delete/ 18, */edit/ 18, add/ 4",
    "skills_app/import/": ". 6, */change/ 23, */resume/ 29, do/mcp/ 5, do/openapi/ 5",
    "skills_app/rollout/": (
        ". 8, */change/ 42, */drift/ 25, */gate/ 25, */live/ 29, */ramp/ 35, */rollback/ 33, */route/ 6, "
        "*/shadow/ 25, */testers/ 31"
    ),
    "skills_app/skill/": (
        ". 12, */change/ 21, */grant/ 20, */kill/ 25, */revive/ 25, */revoke/ 30, add/ 4, do/new/ 4, do/yaml/ 4, "
        "do/package/ 4"
    ),
    "skills_app/tag/": ". 6, */change/ 7",
    "skills_app/toolset/": ". 6, */change/ 8, */delete/ 41, */edit/ 25, */grant/ 11, */revoke/ 41, add/ 6",
    "skills_app/version/": (
        ". 6, */activate/ 35, */change/ 52, */close_breaker/ 32, */deactivate/ 30, */delete/ 36, */deprecate/ 30, "
        "*/force/ 20, */open_breaker/ 34, */overrides/ 20, */restore/ 39, */review/ 47, */revise/ 7, */stage/ 43, "
        "*/file/ 9, */try/ 8, */yaml/ 9, add/ 4"
    ),
}


@pytest.mark.slow
def test_each_page_makes_its_known_number_of_queries(own_server, upstream):
    server, most = own_server(job_speedup=1), {}
    paths = every_page(crawlable_showcase(server, upstream))
    eventually(lambda: server.deployment.sql("SELECT 1 FROM skills_app_alert WHERE kind = 'call'"))
    # With this many, a query for each skill or call would stand out.
    server.deployment.inside("copy_skills", 200)
    server.deployment.inside("copy_calls", 3000, 1)
    for path, count in server.deployment.inside("query_counts", "root", paths).items():
        kind = kind_of(path).removeprefix("/admin/")
        most[kind] = max(count, most.get(kind, 0))
    pinned = ((section, *page.split()) for section, pages in QUERIES.items() for page in pages.split(", "))
    assert most == {section + path.strip("."): int(count) for section, path, count in pinned}
