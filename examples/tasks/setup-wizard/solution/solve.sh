#!/bin/bash
exec python3 /solution/answer.py
