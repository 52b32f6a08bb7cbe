"""A small harness that uses the standard library alone."""

import argparse
import json
import re

TEAMS = {"refund": "billing", "invoice": "billing", "password": "accounts", "crash": "support"}

parser = argparse.ArgumentParser()
for flag in ("--input", "--output", "--traces-dir", "--config"):
    parser.add_argument(flag)
args = parser.parse_args()

with open(args.input) as file:
    task = json.load(file)
team = next((TEAMS[word] for word in re.findall(r"\w+", task["input"]) if word in TEAMS), "general")
with open(args.output, "w") as file:
    json.dump({"id": task["id"], "output": team}, file)
