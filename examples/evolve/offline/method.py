"""The method of method.ts, as a program: one call on stdin, and its result on stdout."""

import json
import sys
from pathlib import Path

request = json.load(sys.stdin)
if request["call"] == "update":
    failures = [each for each in request["batch"]["trajectories"] if not each["success"]]
    if failures:
        with Path(request["harness_dir"], "lessons.md").open("a") as lessons:
            lessons.write(f"- Mind {failures[0]['attributes']['pitfall']}.\n")
    print(json.dumps({"metrics": {"failures": len(failures)}}))
