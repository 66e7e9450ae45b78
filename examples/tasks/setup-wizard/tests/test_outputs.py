import hashlib
import json
from pathlib import Path


def saved():
    return json.loads(Path("/etc/relay.json").read_text())


def test_answers_are_saved():
    settings = saved()
    assert settings["name"] == "north-gate"
    assert settings["port"] == 7443
    assert settings["compression"] is True


def test_passphrase_matches():
    salt, digest = saved()["passphrase"].split(":")
    expected = hashlib.pbkdf2_hmac("sha256", b"amber-kettle-42", salt.encode(), 1000)
    assert digest == expected.hex()
