"""Turns a ticket into words."""

import re

FILLER = {"a", "an", "and", "can", "do", "i", "is", "it", "me", "my", "of", "please", "the", "to", "you"}


def words(text, skip_filler=False):
    found = re.findall(r"[a-z0-9]+", text.lower())
    return [word for word in found if not (skip_filler and word in FILLER)]
