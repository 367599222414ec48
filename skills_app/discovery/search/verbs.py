"""Tells from a text's verbs whether it reads, creates, updates or deletes something.

An API has several skills for each of its objects, and to a sentence model "Remove a role" is nearly as close to
"Create a role" as to "Delete a role".
"""

import enum
import re
from functools import reduce
from operator import or_


class VerbKind(enum.IntFlag):
    READ = enum.auto()
    CREATE = enum.auto()
    UPDATE = enum.auto()
    DELETE = enum.auto()


# A question word counts as a verb that reads. A verb with several meanings is listed under each.
_VERBS = {
    VerbKind.READ: (
        "get list show find fetch retrieve search read look check view see tell give count query download describe "
        "open what which who when where how 查 看 找 列出 获取 显示 搜索 下载 哪 什么 多少 谁"
    ),
    VerbKind.CREATE: (
        "create add make new post send register open set put upload insert start submit give generate "
        "创建 新建 添加 新增 发送 注册 上传 提交 生成"
    ),
    VerbKind.UPDATE: (
        "update change edit rename modify move set make put switch turn replace patch mark enable disable close cancel "
        "改 更新 编辑 重命名 移动 移到 设置 设为 替换 启用 停用"
    ),
    VerbKind.DELETE: (
        "delete remove cancel drop revoke clear erase discard close leave 删 移除 取消 撤销 清除 清空 去掉 退出"
    ),
}
_KIND_BY_VERB = {
    verb: VerbKind(sum(kind for kind, verbs in _VERBS.items() if verb in verbs.split()))
    for verb in " ".join(_VERBS.values()).split()
}
_ENGLISH = "|".join(verb for verb in _KIND_BY_VERB if verb.isascii())
_CHINESE = "|".join(verb for verb in _KIND_BY_VERB if not verb.isascii())
_VERB = re.compile(rf"(?<![a-z])({_ENGLISH})(?:e?s)?(?![a-z])|({_CHINESE})")


def _kind_of(found: re.Match[str]) -> VerbKind:
    return _KIND_BY_VERB[found[1] or found[2]]


def first_verb_kind(text: str) -> VerbKind:
    """Use it for a skill, whose name or description begins with what it does. It is empty if there is no known verb."""
    return _kind_of(found) if (found := _VERB.search(text.lower())) else VerbKind(0)


def all_verb_kinds(text: str) -> VerbKind:
    """Use it for a query, whose first verb can mislead, as in "How do I delete a role?"."""
    return reduce(or_, map(_kind_of, _VERB.finditer(text.lower())), VerbKind(0))
