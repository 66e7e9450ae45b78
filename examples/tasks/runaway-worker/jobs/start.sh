#!/bin/bash
# Starts each enabled job under a supervisor of its own.
for job in /opt/jobs/enabled/*; do
  /opt/jobs/supervise.sh "$job" &
done
