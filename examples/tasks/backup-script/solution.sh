#!/bin/bash
set -euo pipefail

cat > /app/backup.sh <<'SCRIPT'
#!/bin/bash
set -euo pipefail
if [ ! -d "$1" ]; then
  echo "backup.sh: no such folder: $1" >&2
  exit 1
fi
tar -czf "$2" --exclude='*.tmp' -C "$1" .
SCRIPT
chmod +x /app/backup.sh
