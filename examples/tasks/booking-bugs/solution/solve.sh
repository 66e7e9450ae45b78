#!/bin/bash
set -euo pipefail

sed -i \
  -e '/bookings.sort()/d' \
  -e 's/in bookings:/in sorted(bookings):/' \
  -e 's/if start >= cursor:/if min(start, closes) > cursor:/' \
  -e 's/(cursor, start)/(cursor, min(start, closes))/' \
  -e 's/cursor = end/cursor = max(cursor, end)/' \
  /app/bookings.py
