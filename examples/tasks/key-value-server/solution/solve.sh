#!/bin/bash
set -euo pipefail

cp /solution/server.py /app/server.py
setsid python3 /app/server.py > /app/server.log 2>&1 &

for _ in $(seq 300); do
  curl --silent --noproxy '*' http://127.0.0.1:8080/keys/probe && exit
  sleep 0.1
done
exit 1
