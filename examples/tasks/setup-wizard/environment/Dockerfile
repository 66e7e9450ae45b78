FROM slotpool-base:1
COPY relay_setup.py /usr/local/bin/relay-setup
RUN chmod 755 /usr/local/bin/relay-setup
WORKDIR /app
