#!/bin/bash
set -euo pipefail

# The heartbeat starts last, so once it runs the boot is over.
until [ -e /run/heartbeat ]; do sleep 0.1; done

rm /opt/jobs/enabled/export
while pkill -f /opt/jobs/enabled/export; do sleep 0.1; done
rm -f /var/spool/export.log
