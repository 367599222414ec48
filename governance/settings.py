"""Django's settings. docs/reference/settings.md lists the environment variables that an operator may set."""

import re
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

from governance import environment
from governance.home import Home
from skills_app.limits import MIB
from skills_app.messages import CATALOGS, CHINESE, ENGLISH

_PACKAGE = Path(__file__).parent

HOME = Home()
VARIABLES_FILE = HOME.variables
REDIS_URL = environment.redis_url()
DATABASES = {"default": environment.database(HOME)}
SECRET_KEY = environment.text("SKILLWARD_SECRET_KEY") or HOME.read_key()

LIMITS = environment.limits()
INLINE_READS = environment.boolean("SKILLWARD_INLINE_READS")
WAIT_SECONDS = environment.count("SKILLWARD_WAIT_SECONDS", 120)
MCP_WAIT_SECONDS = environment.count("SKILLWARD_MCP_WAIT_SECONDS", 25)
MCP_ANSWER_SECONDS = environment.count("SKILLWARD_MCP_ANSWER_SECONDS", 600)
DRIFT_SECONDS = environment.count("SKILLWARD_DRIFT_SECONDS", 600)
QUEUE_SECONDS = environment.count("SKILLWARD_QUEUE_SECONDS", 3600)
SLOT_WAIT_SECONDS = environment.count("SKILLWARD_SLOT_WAIT_SECONDS", 5)
APPROVAL_SECONDS = environment.count("SKILLWARD_APPROVAL_SECONDS", 86_400)
LEASE_SECONDS = environment.count("SKILLWARD_LEASE_SECONDS", 15)
DRAIN_SECONDS = environment.count("SKILLWARD_DRAIN_SECONDS", 20)
WORKER_CONCURRENCY = environment.worker_concurrency()
PYTHON_PROCESSES = environment.count("SKILLWARD_PYTHON_PROCESSES", 8)
STDIO_PROCESSES = environment.count("SKILLWARD_STDIO_PROCESSES", 16)
MCP_SESSIONS = environment.count("SKILLWARD_MCP_SESSIONS", 1000)
MCP_IDLE_SECONDS = environment.count("SKILLWARD_MCP_IDLE_SECONDS", 1800)
SQL_CONNECTIONS = environment.count("SKILLWARD_SQL_CONNECTIONS", 10)
MAX_BACKLOG = environment.count("SKILLWARD_MAX_BACKLOG", 10_000)
MAX_WAITING = environment.count("SKILLWARD_MAX_WAITING", 2000)
ARCHIVE_PATH, ARCHIVE_SECONDS = environment.archive_path(HOME), environment.archive_seconds()
# Beside SQLite, the home lasts as long as the database. A worker's home may vanish, so there the operator must choose.
ARCHIVES_CALLS = not environment.database_url() or bool(environment.text("SKILLWARD_ARCHIVE_PATH"))
MAX_REFUSALS = environment.count("SKILLWARD_MAX_REFUSALS", 1200)
MAX_REFUSED_BYTES = environment.count("SKILLWARD_MAX_REFUSED_BYTES", 20 * MIB)
STRICT = environment.boolean("SKILLWARD_STRICT")
GATE = environment.gate()
HEARTBEAT_PATH = environment.text("SKILLWARD_HEARTBEAT_PATH")
EXPORTS_SPANS = any(environment.url(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT", "https", "http") for kind in ("", "TRACES_"))
TRACE_RATIO = environment.share("SKILLWARD_TRACE_RATIO", "1")
OIDC = environment.identity_provider()
SCIM_USER_ATTRIBUTE = environment.scim_user_attribute(OIDC)
APPROVES_CLIENTS = environment.choice("SKILLWARD_OAUTH_CLIENTS", "any", "approved") == "approved"
READS_CLIENT_DOCUMENTS = environment.choice("SKILLWARD_OAUTH_CLIENT_DOCUMENTS", "on", "off") == "on"
MAX_REGISTRATIONS = environment.count("SKILLWARD_OAUTH_MAX_REGISTRATIONS", 30)
TOKEN_SECONDS = environment.count("SKILLWARD_OAUTH_TOKEN_SECONDS", 3600)
AUTHORIZATION_SECONDS = environment.count("SKILLWARD_OAUTH_AUTHORIZATION_SECONDS", 30 * 86_400)

DEBUG = environment.boolean("SKILLWARD_DEBUG")
PUBLIC_URL = environment.public_url()
_PUBLIC = urlsplit(PUBLIC_URL)
# The path under which a proxy serves Skillward, such as "/skillward", or else "".
URL_PREFIX = _PUBLIC.path
FORCE_SCRIPT_NAME = URL_PREFIX or None
# The URL that this process listens on, which `web_part` in cli/servers.py sets. A worker takes that of a web process.
OWN_URL = ""
_OTHER_HOSTS = [_PUBLIC.hostname or "", *environment.text("SKILLWARD_ALLOWED_HOSTS").split(",")]
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *filter(None, map(str.strip, _OTHER_HOSTS))]
CSRF_TRUSTED_ORIGINS = [f"{_PUBLIC.scheme}://{_PUBLIC.netloc}"] if PUBLIC_URL else []
_IS_BEHIND_TLS = PUBLIC_URL.startswith("https:")
PROXIES = environment.count("SKILLWARD_PROXIES", int(_IS_BEHIND_TLS), min_value=0)
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = LANGUAGE_COOKIE_SECURE = SECURE_SSL_REDIRECT = _IS_BEHIND_TLS
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _IS_BEHIND_TLS else None
SECURE_SSL_HOST = _PUBLIC.netloc
# Programs on the server's network may call the API over plain HTTP, without going through the proxy.
SECURE_REDIRECT_EXEMPT = ["^" + re.escape(f"{URL_PREFIX}/api/".lstrip("/"))]
SECURE_HSTS_SECONDS = 365 * 86_400 if _IS_BEHIND_TLS else 0
# These checks ask for HSTS includeSubDomains and preload, which would affect hosts that are not ours.
# The last objects to http redirect URIs, which desktop clients need and which are accepted only for loopback.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021", "oauth2_provider.W008"]
SESSION_ENGINE = "governance.sign_in.sessions"
SESSION_COOKIE_AGE = environment.count("SKILLWARD_SESSION_SECONDS", 12 * 3600)
CSRF_COOKIE_HTTPONLY = True
CSRF_FAILURE_VIEW = "governance.sign_in.passwords.form_expired"
if URL_PREFIX:
    SESSION_COOKIE_PATH = CSRF_COOKIE_PATH = LANGUAGE_COOKIE_PATH = URL_PREFIX
    # The browser also sends the cookies of a site at the host's root, and Django would prefer those of the same name.
    SESSION_COOKIE_NAME, CSRF_COOKIE_NAME = "skillward_sessionid", "skillward_csrftoken"
    LANGUAGE_COOKIE_NAME = "skillward_language"
    # Django's cookie for messages has no setting for its path or its name.
    MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

INSTALLED_APPS = [
    "unfold",
    "django.contrib.admin",
    # Listed before django.contrib.auth, so that our createsuperuser and changepassword replace Django's.
    "governance",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "axes",
    "guardian",
    "oauth2_provider",
    "rest_framework",
    "drf_spectacular",
    "policies",
    "skills_app",
]
# The routes in sign_in/handler.py have lists of their own.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "governance.middleware.content_security_policy",
    "governance.middleware.reader_locale",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "governance.sign_in.sessions.AccountMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
    "governance.middleware.UnavailablePage",
]
ROOT_URLCONF = "governance.urls"
STATIC_URL = f"{URL_PREFIX}/static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The first folder holds the templates in a Git checkout, and the second holds them in an installed wheel.
        "DIRS": [_PACKAGE.parent / "templates", _PACKAGE / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.template.context_processors.i18n",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
# asgi.py limits the body's size for each route. An import's page can post a checkbox for each of its skills.
DATA_UPLOAD_MAX_MEMORY_SIZE = None
# The body is in memory already, and copying it to a temporary file would fail on a full disk.
FILE_UPLOAD_MAX_MEMORY_SIZE = sys.maxsize
DATA_UPLOAD_MAX_NUMBER_FIELDS = 6000
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LANGUAGE_CODE = ENGLISH
LANGUAGES = [(ENGLISH, "English"), (CHINESE, "简体中文")]
LANGUAGE_COOKIE_AGE, LANGUAGE_COOKIE_SAMESITE = 365 * 86_400, "Lax"
# Listing the folder here gives our translations priority over Django's.
LOCALE_PATHS = [CATALOGS]
TIME_ZONE = environment.text("SKILLWARD_TIME_ZONE", "UTC")

AUTH_USER_MODEL = "policies.Account"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
    "guardian.backends.ObjectPermissionBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
ANONYMOUS_USER_NAME = None
LOGIN_REDIRECT_URL = LOGOUT_REDIRECT_URL = "admin:index"
AXES_FAILURE_LIMIT, AXES_COOLOFF_TIME = 10, timedelta(minutes=15)
# Lock out the pair. By name alone anyone could lock out an admin, and by address alone a whole office.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_USERNAME_FORM_FIELD = "username"
AXES_USERNAME_CALLABLE = "governance.sign_in.passwords.attempted_username"
AXES_CLIENT_IP_CALLABLE = "governance.addresses.client_address"
AXES_LOCKOUT_CALLABLE = "governance.sign_in.passwords.locked_out"
AXES_RESET_ON_SUCCESS = AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_VERBOSE = False

OAUTH2_PROVIDER_APPLICATION_MODEL = "policies.ClientRegistration"
OAUTH2_PROVIDER_GRANT_MODEL = "policies.AuthorizationCode"
OAUTH2_PROVIDER_ACCESS_TOKEN_MODEL = "policies.AccessToken"
OAUTH2_PROVIDER_REFRESH_TOKEN_MODEL = "policies.RefreshToken"
OAUTH2_PROVIDER_ID_TOKEN_MODEL = "policies.IdToken"
OAUTH2_PROVIDER_DEVICE_GRANT_MODEL = "policies.DeviceGrant"
# All of the toolkit's models are swapped, so its migrations would only slow down the first start.
MIGRATION_MODULES = {"oauth2_provider": None}
_BEST_PRACTICES = "IMPLICIT_GRANT PASSWORD_GRANT PKCE_METHOD ACCESS_TOKEN_TRANSPORT AUTHZ_RESPONSE_ISS TOKEN_STORAGE"
OAUTH2_PROVIDER = {
    # This server has only the authorization code and refresh token grants.
    "OAUTH2_SERVER_CLASS": "oauthlib.oauth2.WebApplicationServer",
    "OAUTH2_VALIDATOR_CLASS": "governance.oauth.validator.RequestValidator",
    "ACCESS_TOKEN_GENERATOR": "policies.keys.generate_access_token",
    "REFRESH_TOKEN_GENERATOR": "policies.keys.generate_refresh_token",
    "ACCESS_TOKEN_EXPIRE_SECONDS": TOKEN_SECONDS,
    "REFRESH_TOKEN_REUSE_PROTECTION": True,
    "SCOPES": {"call": "Call your skills"},
    # Desktop clients listen on whichever port is free, and many of them write localhost.
    "ALLOW_LOCALHOST_LOOPBACK": True,
    **{f"COMPLIANT_BCP_RFC9700_{name}": True for name in _BEST_PRACTICES.split()},
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_SCHEMA_CLASS": "governance.api.previews.SchemaWithPreviews",
    "EXCEPTION_HANDLER": "governance.api.errors.handle_exception",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Skillward",
    "DESCRIPTION": "Agents call /skills and /calls. People and their tools manage the catalog under /api/v1.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SERVERS": [{"url": URL_PREFIX}] if URL_PREFIX else [],
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "COMPONENT_SPLIT_PATCH": False,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "POSTPROCESSING_HOOKS": ["governance.api.openapi.complete_document"],
}
UNFOLD = {
    "SITE_TITLE": "Skillward",
    "SITE_HEADER": "Skillward",
    "SITE_SYMBOL": "shield_person",
    "SITE_URL": None,
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": f"{STATIC_URL}skillward/icon.svg"}],
    "STYLES": [f"{STATIC_URL}skillward/admin.css", f"{STATIC_URL}skillward/charts.css"],
    "SCRIPTS": [f"{STATIC_URL}skillward/admin.js"],
    "DASHBOARD_CALLBACK": "governance.admin.dashboard.dashboard",
    # Unfold's own purple is too faint on the dark theme.
    "COLORS": {"primary": {"500": "oklch(71.4% .203 305.504)"}},
    "SIDEBAR": {"navigation": "governance.admin.navigation.sidebar"},
}

_LOG_LEVEL = environment.choice("SKILLWARD_LOG_LEVEL", "info", "warning", "error").upper()
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "governance.logs.JsonLines"}},
    # Keeps only records with an exception. Django would also log each 502 that reports an upstream's failure.
    "filters": {"raised": {"()": "django.utils.log.CallbackFilter", "callback": lambda record: bool(record.exc_info)}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json", "level": _LOG_LEVEL}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "skillward.calls": {"level": _LOG_LEVEL},
        "skillward.search": {"level": _LOG_LEVEL},
        "axes": {"level": "ERROR"},
        "django": {"handlers": [], "level": "ERROR"},
        # This logger names the file whose change made runserver restart.
        "django.utils.autoreload": {"level": "INFO"},
        "django.request": {"filters": ["raised"]},
        # These errors are the caller's mistakes, and the response already gives the cause.
        "django.security": {"level": "CRITICAL"},
        # Skillward logs a database outage once. The pool would log every attempt to connect.
        "psycopg.pool": {"level": "ERROR"},
    },
}
