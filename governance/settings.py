"""Django's settings. Those that an operator may set are listed in docs/operating.md."""

from pathlib import Path
from urllib.parse import urlsplit

from governance import environment
from governance.home import Home
from skills_app.contracts.limits import Limits

_PACKAGE = Path(__file__).parent

HOME = Home()
VARIABLES_FILE = HOME.variables
REDIS_URL = environment.redis_url()
DATABASES = {"default": environment.database(HOME)}
SECRET_KEY = environment.text("SKILLWARD_SECRET_KEY") or HOME.read_key()

LIMITS = Limits.from_environment()
INLINE_READS = environment.switch("SKILLWARD_INLINE_READS")
WAIT_SECONDS = environment.count("SKILLWARD_WAIT_SECONDS", 120)
MCP_WAIT_SECONDS = environment.count("SKILLWARD_MCP_WAIT_SECONDS", 25)
DRIFT_SECONDS = environment.count("SKILLWARD_DRIFT_SECONDS", 600)
QUEUE_SECONDS = environment.count("SKILLWARD_QUEUE_SECONDS", 3600)
SLOT_WAIT_SECONDS = environment.count("SKILLWARD_SLOT_WAIT_SECONDS", 5)
APPROVAL_SECONDS = environment.count("SKILLWARD_APPROVAL_SECONDS", 86_400)
LEASE_SECONDS = environment.count("SKILLWARD_LEASE_SECONDS", 15)
DRAIN_SECONDS = environment.count("SKILLWARD_DRAIN_SECONDS", 20)
WORKER_CONCURRENCY = environment.count("SKILLWARD_WORKER_CONCURRENCY", 1000)
PYTHON_PROCESSES = environment.count("SKILLWARD_PYTHON_PROCESSES", 8)
SQL_CONNECTIONS = environment.count("SKILLWARD_SQL_CONNECTIONS", 10)
MAX_BACKLOG = environment.count("SKILLWARD_MAX_BACKLOG", 10_000)
MAX_WAITING = environment.count("SKILLWARD_MAX_WAITING", 2000)
STRICT = environment.switch("SKILLWARD_STRICT")
GATE = environment.gate()
HEARTBEAT_PATH = environment.text("SKILLWARD_HEARTBEAT_PATH")

DEBUG = environment.switch("SKILLWARD_DEBUG")
PUBLIC_URL = environment.url("SKILLWARD_PUBLIC_URL", "https", "http").rstrip("/")
# Where this process listens, once it does.
OWN_URL = ""
_OTHER_HOSTS = [urlsplit(PUBLIC_URL).hostname or "", *environment.text("SKILLWARD_ALLOWED_HOSTS").split(",")]
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *filter(None, map(str.strip, _OTHER_HOSTS))]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")

INSTALLED_APPS = [
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "guardian",
    "rest_framework",
    "drf_spectacular",
    "policies",
    "skills_app",
    "governance",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "governance.urls"
STATIC_URL = "/static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # In a checkout, then in a wheel.
        "DIRS": [_PACKAGE.parent / "templates", _PACKAGE / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
# The ASGI application bounds each body by its route. An import's page has a tick for each of its skills.
DATA_UPLOAD_MAX_MEMORY_SIZE = None
DATA_UPLOAD_MAX_NUMBER_FIELDS = 6000
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LANGUAGE_CODE = "en"
TIME_ZONE = environment.text("SKILLWARD_TIME_ZONE", "UTC")

AUTH_USER_MODEL = "policies.Account"
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend", "guardian.backends.ObjectPermissionBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
ANONYMOUS_USER_NAME = None
LOGIN_REDIRECT_URL = "admin:index"

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "governance.api.errors.handle_exception",
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Skillward",
    "DESCRIPTION": "Agents call /skills and /calls. People and their tools manage the catalog under /api/v1.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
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
    "STYLES": [f"{STATIC_URL}skillward/admin.css"],
    "SCRIPTS": [f"{STATIC_URL}skillward/admin.js"],
    "DASHBOARD_CALLBACK": "governance.admin.inbox.inbox",
    "SIDEBAR": {"navigation": "governance.admin.navigation.sidebar"},
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"}},
    # Django would also log a 502 that is the honest answer about an upstream.
    "filters": {"raised": {"()": "django.utils.log.CallbackFilter", "callback": lambda record: bool(record.exc_info)}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain", "level": "WARNING"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["raised"]},
        # These are the caller's mistakes, and the reply names the cause.
        "django.security": {"level": "CRITICAL"},
        # An outage is logged once, and not for each attempt to connect.
        "psycopg.pool": {"level": "ERROR"},
    },
}
