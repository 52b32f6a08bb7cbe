"""Names the condition that a patient's message describes.

It looks up the training examples that are most like the message. With no model in its config,
those examples vote. With one, they go into a prompt and the model answers.
"""

import argparse
import json
import math
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

HERE = Path(__file__).parent


def clean(text):
    """Lower-case words with a space on both sides of each, so that features can be found with `in`."""
    return " " + " ".join(re.findall(r"[^\W_]+", text.lower())) + " "


def features(text, kind):
    if kind == "words":
        return {f" {word} " for word in text.split()}
    if kind == "stems":
        return {f" {word} "[:5] for word in text.split()}
    size = int(kind.removesuffix("-grams"))
    return {text[start : start + size] for start in range(len(text) - size + 1)}


def retrieve(message, examples, config):
    """Returns the examples, closest first, each with the features it shares, and the features' weights."""
    texts = [clean(example["text"]) for example in examples]
    shared = [[] for _ in examples]
    weights = {}
    for feature in sorted(features(clean(message), config["features"])):
        holders = [index for index, text in enumerate(texts) if feature in text]
        weights[feature] = math.log((len(texts) + 1) / (len(holders) + 0.5)) ** config["idf_power"]
        for index in holders:
            shared[index].append(feature)
    matches = []
    for example, text, found in zip(examples, texts, shared):
        scale = len(text) ** -config["length_penalty"]
        similarity = scale * sum(map(weights.get, found))
        matches.append({**example, "similarity": similarity, "shared": found, "scale": scale})
    return sorted(matches, key=lambda match: -match["similarity"]), weights


def vote(matches, weights, config, trace):
    """Each label's k closest examples speak for it. A feature counts for less each time it recurs."""
    voters = Counter()
    evidence = defaultdict(lambda: defaultdict(float))
    for match in matches:
        voters[match["label"]] += 1
        if voters[match["label"]] <= config["k"]:
            for feature in match["shared"]:
                evidence[match["label"]][feature] += match["scale"]
    votes = Counter({label: sum(weights[f] * n**0.5 for f, n in evidence[label].items()) for label in voters})
    trace["votes"] = votes.most_common(5)
    return trace["votes"][0][0]


def ask(message, matches, config, trace):
    """The model sees the closest examples, and chooses among the labels or a shortlist of the closest."""
    prompt = config["prompt"]
    labels = list(dict.fromkeys(match["label"] for match in matches))
    offered = labels[: prompt["shortlist"]] if prompt["shortlist"] else sorted(labels)
    system = prompt["system"].format(labels=", ".join(offered))

    def question(text):
        return f"Symptoms: {text}\n{prompt['question']}"

    shots = [f"{question(match['text'])} {match['label']}" for match in matches[: prompt["shots"]]]
    if prompt["closest_last"]:
        shots.reverse()
    trace["reply"] = complete(system, "\n\n".join([*shots, question(message)]), config)
    return parse(trace["reply"], sorted(labels), config["parse"])


def complete(system, text, config):
    """Calls the model where the official SDKs would, with the same variables."""
    from urllib.request import Request, urlopen  # slow to import, and only this mode needs it

    def post(url, headers, **fields):
        body = json.dumps({"model": config["model"], **fields, **config["request"]}).encode()
        with urlopen(Request(url, body, {"content-type": "application/json", **headers})) as response:
            return json.load(response)

    messages = [{"role": "user", "content": text}]
    if config["api"] == "anthropic" or (config["api"] == "auto" and config["model"].startswith("claude")):
        base = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        headers = {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", ""), "anthropic-version": "2023-06-01"}
        reply = post(f"{base.rstrip('/')}/v1/messages", headers, system=system, messages=messages)
        return "".join(block.get("text", "") for block in reply["content"])
    base = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    headers = {"authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}"}
    messages = [{"role": "system", "content": system}, *messages]
    reply = post(f"{base.rstrip('/')}/chat/completions", headers, messages=messages)
    return reply["choices"][0]["message"]["content"] or ""


def parse(reply, labels, mode):
    """The first label that the reply names or, in `fuzzy` mode, mostly names. Otherwise the reply itself."""
    text = clean(reply)
    if named := [label for label in labels if clean(label) in text]:
        return min(named, key=lambda label: (text.index(clean(label)), -len(label)))
    if mode == "fuzzy":
        pieces = {label: features(clean(label), "3-grams") for label in labels}
        share = {label: sum(piece in text for piece in own) / len(own) for label, own in pieces.items()}
        if max(share.values()) > 0.35:
            return max(share, key=share.get)
    return reply.strip()


def classify(message, config, trace):
    lines = (HERE / config["examples"]).read_text(encoding="utf-8").splitlines()
    examples = [json.loads(line) for line in lines if line.strip()]
    if config["label_names"]:  # a label's own name is one more example of it
        examples += [{"text": label, "label": label} for label in sorted({e["label"] for e in examples})]
    matches, weights = retrieve(message, examples, config)
    trace["closest"] = [[match["label"], match["similarity"], match["text"]] for match in matches[:5]]
    return ask(message, matches, config, trace) if config["model"] else vote(matches, weights, config, trace)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--traces-dir", type=Path)
    parser.add_argument("--config", type=Path, default=HERE / "config.json")
    args = parser.parse_args()

    task = json.loads(args.input.read_bytes())
    trace = {}
    label = classify(task["input"], json.loads(args.config.read_bytes()), trace)
    args.output.write_text(json.dumps({"id": task["id"], "output": label}))
    if args.traces_dir:
        args.traces_dir.mkdir(parents=True, exist_ok=True)
        (args.traces_dir / "trace.json").write_text(json.dumps(trace))


if __name__ == "__main__":
    main()
