#!/bin/bash
set -euo pipefail

requests() { zcat -f /var/log/gateway/access.log* | awk 'NF == 6'; }
errors() { requests | awk '$5 >= 500 && $5 <= 599'; }
commonest() { sort | uniq -c | sort -n | tail -n 1 | awk '{ print $2 }'; }

cat > /app/report.json <<JSON
{
  "requests": $(requests | wc -l),
  "server_errors": $(errors | wc -l),
  "worst_path": "$(errors | cut -d ' ' -f 4 | cut -d '?' -f 1 | commonest)",
  "busiest_client": "$(requests | cut -d ' ' -f 2 | commonest)"
}
JSON
