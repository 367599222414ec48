# The scaled mode. Run deploy/make-env once, then: docker compose up --build
name: skillward

x-skillward: &skillward
  build:
    context: .
    args:
      REQUIREMENTS: ${REQUIREMENTS:-requirements.txt}
  restart: unless-stopped
  stop_grace_period: 40s
  environment:
    DATABASE_URL: postgresql://skillward:${POSTGRES_PASSWORD:?run deploy/make-env}@postgres/skillward
    REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/make-env}@redis:6379/0
    SKILLWARD_SECRET_KEY: ${SKILLWARD_SECRET_KEY:?run deploy/make-env}
    SKILLWARD_PUBLIC_URL: ${SKILLWARD_PUBLIC_URL:-}
    SKILLWARD_ALLOWED_HOSTS: ${SKILLWARD_ALLOWED_HOSTS:-}
    SKILLWARD_INLINE_READS: ${SKILLWARD_INLINE_READS:-false}
    SKILLWARD_ARCHIVE_PATH: ${SKILLWARD_ARCHIVE_PATH:-}
    SKILLWARD_SEARCH_MODEL: ${SKILLWARD_SEARCH_MODEL:-}
    SKILLWARD_HEARTBEAT_PATH: /tmp/heartbeat
  volumes:
    - home:/var/lib/skillward
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    test: [CMD-SHELL, find /tmp/heartbeat -newermt '-15 seconds' | grep -q .]
    interval: 10s
    start_period: 30s

services:
  migrate:
    <<: *skillward
    command: [migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *skillward
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *skillward
    entrypoint: [celery, -A, governance]
    command: [worker]

  beat:
    <<: *skillward
    entrypoint: [celery, -A, governance]
    command: [beat]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: skillward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, skillward]
      interval: 5s
      start_period: 30s

  # It needs no volume: the database is the truth, and Redis only wakes processes.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/make-env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

volumes:
  home:
  postgres:
