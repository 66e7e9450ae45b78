instruction: |-
  Something keeps adding lines to `/var/spool/export.log`, and it comes back when it is killed.
  Stop it for good, remove it from the jobs that `/opt/jobs/start.sh` starts at boot, and delete the
  log. The heartbeat job must go on running, and must still start at boot.
difficulty: medium
category: system-administration
parser_name: pytest
max_agent_timeout_sec: 600
max_test_timeout_sec: 120
