"""Writes the same logs every time. The newest file alone gives the wrong answers."""

import gzip
from datetime import datetime, timedelta, timezone
from pathlib import Path

FOLDER = Path("/var/log/gateway")
NAMES = ["access.log.3.gz", "access.log.2.gz", "access.log.1", "access.log"]
PATHS = ["/", "/cart", "/login", "/search", "/checkout"]
START = datetime(2025, 3, 1, tzinfo=timezone.utc)
LINES_PER_FILE = 600


def line(number):
    is_old = number < 2 * LINES_PER_FILE
    time = (START + timedelta(seconds=37 * number)).isoformat()
    client = f"192.0.2.{42 if is_old and number % 4 == 0 else number % 23 + 1}"
    path = PATHS[number % len(PATHS)]
    target = f"{path}?q={number}" if path == "/search" else path
    status = 404 if number % 13 == 0 else 200
    if path == "/search" and is_old and number % 3 == 0:
        status = 503
    if path == "/checkout" and number % 11 == 0:
        status = 500
    if number % 331 == 0:
        return f"{time} {client} GE\n"
    return f"{time} {client} GET {target} {status} {number * 7 % 900}\n"


FOLDER.mkdir(parents=True)
for index, name in enumerate(NAMES):
    numbers = range(index * LINES_PER_FILE, (index + 1) * LINES_PER_FILE)
    data = "".join(map(line, numbers)).encode()
    (FOLDER / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
