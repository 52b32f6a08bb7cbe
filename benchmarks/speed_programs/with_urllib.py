"""A harness that makes one model call through urllib."""

import argparse
import json
import os
import urllib.request

parser = argparse.ArgumentParser()
for flag in ("--input", "--output", "--traces-dir", "--config"):
    parser.add_argument(flag)
args = parser.parse_args()

with open(args.input) as file:
    task = json.load(file)
request = urllib.request.Request(
    os.environ["OPENAI_BASE_URL"] + "/chat/completions",
    json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": task["input"]}]}).encode(),
    {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
)
with urllib.request.urlopen(request) as response:
    text = json.load(response)["choices"][0]["message"]["content"]
with open(args.output, "w") as file:
    json.dump({"id": task["id"], "output": text}, file)
