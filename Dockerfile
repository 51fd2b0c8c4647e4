FROM python:3.12.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements.txt .
RUN python -m venv /opt/trimline && /opt/trimline/bin/pip install -r requirements.txt
COPY pyproject.toml README.md ./
COPY proxy proxy
RUN python -m venv /opt/build && /opt/build/bin/pip install hatchling==1.33.0 \
    && /opt/build/bin/hatchling build -t wheel && /opt/trimline/bin/pip install --no-deps dist/*.whl
ARG EXTRAS
RUN [ -z "$EXTRAS" ] || /opt/trimline/bin/pip install "$(echo dist/*.whl)[$EXTRAS]"
RUN /opt/trimline/bin/trimline vocabulary /opt/trimline/vocabulary

FROM python:3.12.11-slim-bookworm
RUN useradd --uid 10001 --home-dir /var/lib/trimline --create-home trimline
COPY --from=build /opt/trimline /opt/trimline
ENV PATH=/opt/trimline/bin:$PATH TIKTOKEN_CACHE_DIR=/opt/trimline/vocabulary XDG_STATE_HOME=/var/lib/trimline
USER 10001
WORKDIR /var/lib/trimline
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s --start-period=5s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["trimline", "serve", "--host", "0.0.0.0"]
