# From the repository's root: docker build -f deploy/Dockerfile -t touchline .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY bot bot
COPY pipelines pipelines
RUN python -m venv /opt/touchline && /opt/touchline/bin/pip install --no-cache-dir .

FROM python:3.11-slim
# Debian packages to add. Workspaces need --build-arg PACKAGES="git bubblewrap": see docs/workspaces.md.
ARG PACKAGES=""
RUN if [ -n "$PACKAGES" ]; then \
      apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --create-home touchline && install -d -o touchline -m 700 /data
COPY --from=build /opt/touchline /opt/touchline
ENV PATH=/opt/touchline/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TOUCHLINE_HOST=0.0.0.0 \
    TOUCHLINE_DATA_DIR=/data
USER 10001
# Mount touchline.toml and the files that it names here. Without REDIS_URL, mount a volume at /data too.
WORKDIR /config
EXPOSE 3000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:3000/readyz', timeout=5)"]
ENTRYPOINT ["touchline"]
CMD ["serve"]
