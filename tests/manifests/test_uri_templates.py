"""Expanding and matching the URI templates of resources, and which of two is the narrower."""

import pytest

from skills_app.errors import SkillwardError
from skills_app.formats.uri_templates import UriTemplate
from skills_app.manifests.manifest import Execution
from skills_app.runners.mcp.reads import uri_for


@pytest.mark.parametrize(
    ("template", "values", "uri"),
    [
        ("n://a/{id}", {"id": "x/y?z#%41 中"}, "n://a/x%2Fy%3Fz%23%2541%20%E4%B8%AD"),
        ("file:///{+path}", {"path": "a/中 b?c#%2e"}, "file:///a/%E4%B8%AD%20b%3Fc%23%252e"),
        ("file:///{path*}", {"path": "a/b"}, "file:///a/b"),
        ("repo://{owner}/contents{/path*}", {"owner": "o", "path": "a/b c"}, "repo://o/contents/a/b%20c"),
        ("repo://{owner}/contents{/path*}", {"owner": "o"}, "repo://o/contents"),
        ("n://{name}{.ext}", {"name": "a.b", "ext": "txt"}, "n://a.b.txt"),
        ("n://{x,y}{;v}{#at}", {"x": "1", "y": "2", "v": "3", "at": "a/b"}, "n://1,2;v=3#a/b"),
        ("n://s{?q}{&page}", {"page": "2"}, "n://s?page=2"),
        ("n://s{?q,dir}", {"q": "a&b=+", "dir": "../x"}, "n://s?q=a%26b%3D%2B&dir=..%2Fx"),
        ("n://s?kind=a&q={q}{&page}", {"q": "b", "page": "2"}, "n://s?kind=a&q=b&page=2"),
        ("n://文档/{名称}", {"名称": "周报"}, "n://文档/%E5%91%A8%E6%8A%A5"),
    ],
)
def test_values_become_a_uri_that_gives_the_same_values(template, values, uri):
    assert uri_for(Execution(resource=template), values) == uri
    assert UriTemplate(template).match(uri) == values


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("n://文档/{name}", "n://%e6%96%87%e6%a1%a3/周报", {"name": "周报"}),
        ("n://文 档", "n://%E6%96%87%20%E6%A1%A3", {}),
        ("n://s{?a,b}", "n://s?b=2&a=1", {"a": "1", "b": "2"}),
        ("n://s{?a}", "n://s?a=1&a=2", None),
        ("n://s{?a}", "n://s?other=1", None),
        ("n://{id}", "n://a/b", None),
        ("n://{id}", "n://", None),
        ("n://{id}", "n://%FF", None),
        ("n://{+a}-{+b}-{+c}-{+d}-{+e}.txt", "n://" + "-" * 7000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_uri_matches_however_it_is_encoded_and_only_as_a_whole(template, uri, values):
    assert UriTemplate(template).match(uri) == values


@pytest.mark.parametrize(
    ("template", "values", "cause"),
    [
        ("file:///docs/{+path}", {"path": "a/../../etc"}, '".."'),
        ("file:///docs/{name}", {"name": "..\\secret"}, '".."'),
        ("file:///docs/.{name}", {"name": "."}, '".."'),
        ("n://{team}-{user}", {"team": "a", "user": "b-c"}, "read as others"),
        ("n://x{/a}{/b}", {"b": "1"}, "read as others"),
        ("n://{id}", {"id": "中" * 1000}, "longer than"),
    ],
)
def test_values_that_would_name_another_resource_are_refused(template, values, cause):
    with pytest.raises(SkillwardError) as refused:
        uri_for(Execution(resource=template), values)
    assert cause in refused.value.message


@pytest.mark.parametrize(
    ("narrow", "broad", "uri"),
    [
        ("f:///hr/pay.csv", "f:///{+path}", "f:////HR//pay%2Ecsv/"),
        ("f:///hr/pay.csv", "f:///{name}", "f:///hr%5Cpay.csv"),
        ("f:///caf\u00e9", "f:///{name}", "f:///cafe%CC%81"),
        ("f:///hr/pay.csv", "f:///{+path}{?rev}", "f:///hr/pay.csv?rev=1"),
        ("f:///hr/{name}", "f:///{a}/{b}", "f:///hr/x%2Fy%3F"),
        ("f:///hr/{name}", "f:///{name}", "f:///hr%2Fx"),
        ("f:///人事/{name}", "f:///{+path}", "f:///%E4%BA%BA%E4%BA%8B/工资"),
        ("f:///{name}", "f:///{+path}", "f:///a"),
        ("s://all?q=pay", "s://all{?q,n}", "s://all?n=1&q=pay"),
        ("s://all", "s://all{?q}", "s://all"),
    ],
)
def test_the_narrower_of_two_covers_each_spelling_of_its_uris(narrow, broad, uri):
    assert UriTemplate(narrow).narrowness(uri) > UriTemplate(broad).narrowness(uri)


def test_a_resource_leaves_to_a_template_the_queries_that_only_the_template_has():
    uri, template = "s://all?q=1", UriTemplate("s://all{?q}")
    assert UriTemplate("s://all").narrowness(uri) == template.narrowness(uri)
    assert UriTemplate("s://all?q=2").narrowness(uri) is None
