"""Picks a ticket's category by naive Bayes, from the counts that train.py wrote."""

import json
import math
from pathlib import Path

from app.text import words

ROOT = Path(__file__).parents[1]
CONFIG = json.loads((ROOT / "config.json").read_text())
MODEL = json.loads((ROOT / "counts.json").read_text())
VOCABULARY = set().union(*MODEL.values())


def classify(ticket):
    known = [word for word in words(ticket, CONFIG["skip_filler"]) if word in VOCABULARY]
    if not CONFIG["count_repeats"]:
        known = sorted(set(known))
    return max(MODEL, key=lambda category: likelihood(known, MODEL[category]))


def likelihood(known, counts):
    smoothing = CONFIG["smoothing"]
    total = sum(counts.values()) + smoothing * len(VOCABULARY)
    return sum(math.log((counts.get(word, 0) + smoothing) / total) for word in known)
