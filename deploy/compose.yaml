# Run `touchline init` in deploy/config, then: docker compose -f deploy/compose.yaml up --build -d
name: touchline

services:
  touchline:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    env_file: config/.env
    environment:
      REDIS_URL: redis://redis:6379/0
    volumes:
      - ./config:/config:ro
      # Compose has read .env already, and the container's user may not.
      - /dev/null:/config/.env:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on:
      redis:
        condition: service_healthy
    init: true
    read_only: true
    tmpfs: [/tmp, "/home/touchline:uid=10001,exec"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s # started writes get 25 s, and then threads are handed over
    restart: unless-stopped

  redis:
    image: valkey/valkey:8-alpine
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  redis:
