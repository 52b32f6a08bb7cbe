"""A harness that makes one call with the openai SDK."""

import argparse
import json

from openai import OpenAI

parser = argparse.ArgumentParser()
for flag in ("--input", "--output", "--traces-dir", "--config"):
    parser.add_argument(flag)
args = parser.parse_args()

with open(args.input) as file:
    task = json.load(file)
messages = [{"role": "user", "content": task["input"]}]
reply = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
with open(args.output, "w") as file:
    json.dump({"id": task["id"], "output": reply.choices[0].message.content}, file)
