# From the root of the repository: docker build -f deploy/Dockerfile -t turnkeeper .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/turnkeeper \
    && /opt/turnkeeper/bin/pip install --no-cache-dir --constraint /src/requirements/dev.txt /src

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/turnkeeper turnkeeper \
    && install -d -o turnkeeper -g turnkeeper -m 700 /var/lib/turnkeeper
COPY --from=build /opt/turnkeeper /opt/turnkeeper
# Port 7411 needs a certificate. Port 7410 stays inside the container, for `turnkeeper` commands run there.
ENV PATH=/opt/turnkeeper/bin:$PATH \
    TURNKEEPER_HOME=/var/lib/turnkeeper/home \
    TURNKEEPER_ADDRESS=127.0.0.1:7410 \
    TURNKEEPER_SERVE_LISTEN=0.0.0.0:7411 \
    TURNKEEPER_SERVE_LOCAL_LISTEN=127.0.0.1:7410 \
    TURNKEEPER_SERVE_METRICS_LISTEN=0.0.0.0:7413 \
    TURNKEEPER_SERVE_CONSOLE=off
USER 10001:10001
VOLUME /var/lib/turnkeeper
EXPOSE 7411 7413
HEALTHCHECK --interval=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:7413/healthz', timeout=3)"]
ENTRYPOINT ["turnkeeper"]
CMD ["serve"]
