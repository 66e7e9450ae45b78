"""Runs the wizard on a pseudo-terminal and answers each prompt as it appears."""

import os
import pty
import re

ANSWERS = {
    "Name": "north-gate",
    "Port": "7443",
    "Compression (y/n)": "y",
    "Passphrase": "amber-kettle-42",
}


def next_prompt(terminal):
    screen = ""
    while not screen.endswith(": "):
        screen += os.read(terminal, 1024).decode()
    return screen.splitlines()[-1].removesuffix(": ")


pid, terminal = pty.fork()
if pid == 0:
    os.execvp("relay-setup", ["relay-setup"])

for _ in ANSWERS:
    os.write(terminal, f"{ANSWERS[next_prompt(terminal)]}\n".encode())
code = re.fullmatch(r"Type (\w+) to save", next_prompt(terminal))[1]
os.write(terminal, f"{code}\n".encode())
os.waitpid(pid, 0)
