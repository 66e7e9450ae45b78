import json
from pathlib import Path

import pytest

EXPECTED = {
    "requests": 2392,
    "server_errors": 122,
    "worst_path": "/search",
    "busiest_client": "192.0.2.42",
}


@pytest.mark.parametrize("key", EXPECTED)
def test_report(key):
    report = json.loads(Path("/app/report.json").read_text())
    assert report[key] == EXPECTED[key]
