"""An OAuth2 server made of django-oauth-toolkit's own views, with two users. Its arguments are a folder and a port."""

import sys

import django
from django.conf import settings
from django.core.management import call_command

USERS, PASSWORD = ("alice", "bob"), "their own password"
# The MCP server signs in with these to have tokens checked.
RESOURCE_SERVER = "mcp-server", "its-secret"
_TEMPLATES = {
    "registration/login.html": '<form method="post">{% csrf_token %}{{ form }}<button>Log in</button></form>',
    "oauth2_provider/base.html": '<link rel="icon" href="data:,">{% block content %}{% endblock %}',
}
_TEMPLATES["registration/login.html"] += '<link rel="icon" href="data:,">'
urlpatterns = []


def main(folder, port):
    loaders = [("django.template.loaders.locmem.Loader", _TEMPLATES), "django.template.loaders.app_directories.Loader"]
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["localhost"],
        ROOT_URLCONF=__name__,
        LOGIN_URL="/login",
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        INSTALLED_APPS=[*(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")), "oauth2_provider"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": f"{folder}/oauth.sqlite3",
                "OPTIONS": {"transaction_mode": "IMMEDIATE"},
            }
        },
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "OPTIONS": {"loaders": loaders}}],
        OAUTH2_PROVIDER={
            "SCOPES": {"read": "Read", "write": "Write"},
            "REFRESH_TOKEN_REUSE_PROTECTION": True,
            "COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS": True,
            "DCR_ENABLED": True,
            "DCR_REGISTRATION_PERMISSION_CLASSES": ["oauth2_provider.dcr.AllowAllDCRPermission"],
        },
    )
    django.setup()
    from django.contrib.auth.models import User
    from django.contrib.auth.views import LoginView
    from django.urls import include, path
    from oauth2_provider.models import Application

    urlpatterns.extend([path("login", LoginView.as_view()), path("", include("oauth2_provider.urls"))])
    call_command("migrate", verbosity=0)
    for name in USERS:
        User.objects.create_user(name, password=PASSWORD)
    client = dict(zip(("client_id", "client_secret"), RESOURCE_SERVER, strict=True))
    Application.objects.create(**client, client_type="confidential", authorization_grant_type="client-credentials")
    call_command("runserver", f"127.0.0.1:{port}", use_reloader=False, skip_checks=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
