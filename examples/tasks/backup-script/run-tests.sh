#!/bin/bash
cd "$TEST_DIR" || exit
python3 -m pytest -rA test_outputs.py
