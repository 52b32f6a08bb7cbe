"""Counts the words of each category in a CSV file with the columns text and category."""

import csv
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from app.text import words

counts = defaultdict(Counter)
with open(sys.argv[1], newline="", encoding="utf-8") as file:
    for row in csv.DictReader(file):
        counts[row["category"]].update(words(row["text"]))
Path(__file__).with_name("counts.json").write_text(json.dumps(counts, sort_keys=True))
