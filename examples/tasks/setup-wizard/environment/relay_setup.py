#!/usr/bin/env python3
"""Asks for the relay's settings on a terminal, and saves them."""

import getpass
import hashlib
import json
import random
import secrets
import sys
from pathlib import Path


def ask(prompt, is_valid):
    while not is_valid(answer := input(prompt).strip()):
        print("That is not a valid answer.")
    return answer


def ask_passphrase():
    salt = secrets.token_hex(8)
    passphrase = getpass.getpass("Passphrase: ")
    digest = hashlib.pbkdf2_hmac("sha256", passphrase.encode(), salt.encode(), 1000)
    return f"{salt}:{digest.hex()}"


QUESTIONS = {
    "name": lambda: ask("Name: ", bool),
    "port": lambda: int(ask("Port: ", str.isdecimal)),
    "compression": lambda: ask("Compression (y/n): ", {"y", "n"}.__contains__) == "y",
    "passphrase": ask_passphrase,
}


def main():
    if not sys.stdin.isatty():
        sys.exit("relay-setup: this needs a terminal")
    order = random.sample(list(QUESTIONS), len(QUESTIONS))
    settings = {key: QUESTIONS[key]() for key in order}
    code = secrets.token_hex(3)
    if input(f"Type {code} to save: ").strip() != code:
        sys.exit("Wrong code. Nothing was saved.")
    Path("/etc/relay.json").write_text(json.dumps(settings))
    print("Saved.")


if __name__ == "__main__":
    main()
