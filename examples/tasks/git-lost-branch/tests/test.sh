#!/bin/bash
# Run from /tests, so that Python imports nothing from the agent's working folder.
cd /tests || exit
if python3 -m pytest -rA test_outputs.py; then reward=1; else reward=0; fi
echo "$reward" > /logs/verifier/reward.txt
