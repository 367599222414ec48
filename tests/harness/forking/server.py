"""The fork server. Its argument is the descriptor of the connection on which requests arrive."""

import gc
import importlib
import os
import runpy
import sys
from multiprocessing.connection import Connection

# None of these may read Django's settings or start a thread when it is imported.
_LIBRARIES = [
    *("aiohttp", "cel_expr_python.cel", "celery.app.trace", "celery.apps.beat", "celery.apps.worker"),
    *("celery.bin.celery", "celery.worker", "cryptography.x509", "django.contrib.admin"),
    *("django.contrib.postgres.search", "django.core.handlers.asgi", "django.core.management"),
    *("django.db.migrations.executor", "django.test", "dotenv", "environ", "granian.server.embed", "jinja2"),
    *("jsonschema_rs", "jwcrypto.jwt", "kombu.transport.redis", "msgspec", "oauthlib.oauth2", "oauthlib.openid"),
    *("packaging.requirements", "psycopg", "psycopg_pool", "pygments.formatters.html", "redis.asyncio", "requests"),
    *("semantic_version", "starlette.routing", "starlette.staticfiles", "uvloop", "yaml"),
]


def _serve(connection):
    """Answers requests until the tests end. It returns only in a child, with what that child must run."""
    while True:
        try:
            name, *arguments = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            answer = _fork() if name == "fork" else getattr(os, name)(*arguments)
        except OSError as error:
            answer = error
        if name == "fork" and answer == 0:
            return arguments
        connection.send(answer)


def _fork():
    """Returns once the child leads a process group, since a test may signal that group at once."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        os.setsid()
    os.close(writer)
    os.read(reader, 1)
    os.close(reader)
    return pid


def _run(arguments, env, streams, cwd):
    for descriptor, path in enumerate(streams):
        os.dup2(opened := os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY), descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.update(env)
    if arguments[0] == "-P":
        del arguments[0]
    else:
        sys.path.insert(0, os.path.dirname(arguments[0]))
    sys.argv[:] = arguments
    gc.enable()
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for library in _LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    with Connection(int(sys.argv[1])) as requests:
        request = _serve(requests)
    _run(*request)
