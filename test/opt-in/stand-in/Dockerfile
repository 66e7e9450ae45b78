# Builds and works with no network. Terminal-Bench's test scripts fetch uv and then pytest: here
# the fetches fail at once, and a small `uv` hands over to the pytest that is already installed.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
LABEL slotpool.stand-in=1
COPY uv /usr/local/bin/uv
RUN chmod +x /usr/local/bin/uv \
    && ln -s /usr/bin/python3 /usr/local/bin/python \
    && mkdir -p /root/.local/bin \
    && touch /root/.local/bin/env \
    && echo 'Acquire::Retries "0"; Acquire::http::Timeout "2";' >/etc/apt/apt.conf.d/99-offline \
    && echo 'connect-timeout = 2' >/root/.curlrc
ENV RES_OPTIONS="timeout:1 attempts:1"
WORKDIR /app
