#!/bin/bash
# Starts a job again whenever it ends.
while true; do
  bash "$1"
  sleep 1
done
