# docs/how-to/operations.md goes from `up` to a key, a model and a request.
name: nextmarker

x-program: &program
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker's default driver never rotates, and the access log would fill the database's disk.
  logging: &rotated
    driver: local

x-site: &site
  <<: *program
  # Any NEXTMARKER_ variable in this file reaches the service.
  env_file:
    - path: .env
      required: false
  volumes:
    - store:/data:ro
    - ./config:/config:ro

services:
  service:
    <<: *site
    restart: unless-stopped
    depends_on:
      migrate:
        condition: service_completed_successfully
    environment:
      NEXTMARKER_DATABASE: postgresql://nextmarker_service@database/nextmarker
      NEXTMARKER_PORT: 8000
      # Outside the URL, so that it needs no escaping.
      PGPASSWORD: &service-password ${POSTGRES_SERVICE_PASSWORD:?set it in .env, as docs/how-to/operations.md shows, or docs/how-to/backup.md for an upgrade}
      # Overrides .env, which would pass the superuser's password to the service.
      POSTGRES_PASSWORD: ""
    # Plain HTTP stays on this machine. Others reach it through a proxy that adds TLS.
    ports: ["127.0.0.1:${NEXTMARKER_PORT:-8000}:8000"]

  # A table's owner can disable its triggers, so the service's role neither creates nor migrates the tables.
  migrate:
    <<: *site
    command: [nextmarker, migrate]
    depends_on:
      database:
        condition: service_healthy
    environment:
      NEXTMARKER_DATABASE: postgresql://nextmarker@database/nextmarker
      PGPASSWORD: &superuser-password ${POSTGRES_PASSWORD:?set it in .env, as docs/how-to/operations.md shows}
    healthcheck:
      disable: true

  database:
    image: postgres:18
    restart: unless-stopped
    logging: *rotated
    # By default PostgreSQL logs the row that an error is about.
    command: [postgres, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: nextmarker
      POSTGRES_PASSWORD: *superuser-password
      POSTGRES_SERVICE_PASSWORD: *service-password
    configs:
      - source: service-role
        target: /docker-entrypoint-initdb.d/service-role.sql
    shm_size: 256mb
    volumes:
      # The image refuses a volume that holds another major version's data, rather than start empty.
      - database:/var/lib/postgresql
    healthcheck:
      # Over TCP: while it sets up, the image runs a temporary server on the Unix socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nextmarker]
      interval: 5s
      start_period: 60s

  train:
    <<: *program
    profiles: [train]
    entrypoint: [nextmarker-train]
    command: [--help]
    network_mode: none
    environment:
      HOME: /tmp
    volumes:
      - store:/data
      - ./cohorts:/cohorts:ro
    healthcheck:
      disable: true

  demo:
    <<: *program
    profiles: [demo]
    environment:
      NEXTMARKER_DEMO: "true"
      NEXTMARKER_PORT: 8001
    ports: ["127.0.0.1:8001:8001"]
    volumes:
      - demo:/data

configs:
  # Runs once, on an empty volume. Default privileges cover the tables that a migration or a restore creates.
  service-role:
    content: |
      \getenv password POSTGRES_SERVICE_PASSWORD
      CREATE ROLE nextmarker_service LOGIN PASSWORD :'password';
      REVOKE TEMPORARY ON DATABASE :"DBNAME" FROM PUBLIC;
      ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO nextmarker_service;
      ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO nextmarker_service;

volumes:
  database:
  store:
  demo:
