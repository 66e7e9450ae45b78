FROM slotpool-base:1
WORKDIR /app
COPY shop.sql /tmp/
RUN python3 -c "import sqlite3, sys; sqlite3.connect('shop.db').executescript(sys.stdin.read())" \
      < /tmp/shop.sql \
    && rm /tmp/shop.sql
