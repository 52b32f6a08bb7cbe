"""Scores the classifier by accuracy, and tells the proposer which labels it mixes up."""

import argparse
import json
from collections import Counter
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results-dir", type=Path, required=True)
    parser.add_argument("--tasks-dir", type=Path, required=True)
    parser.add_argument("--scores", type=Path, required=True)
    args = parser.parse_args()

    per_task = {}
    mix_ups = Counter()
    for task_file in sorted(args.tasks_dir.glob("*.json")):
        task = json.loads(task_file.read_bytes())
        result_file = args.results_dir / task_file.name  # a failed run has none
        output = json.loads(result_file.read_bytes())["output"] if result_file.exists() else None
        right = str(output).strip().lower() == task["expected"].lower()
        per_task[task["id"]] = {"score": float(right), "expected": task["expected"], "predicted": output}
        if not right:
            mix_ups[f"{task['expected']} taken for {output}"] += 1

    accuracy = sum(entry["score"] for entry in per_task.values()) / max(1, len(per_task))
    scores = {"combined_score": accuracy, "per_task": per_task, "mix_ups": dict(mix_ups.most_common(10))}
    args.scores.write_text(json.dumps(scores))


if __name__ == "__main__":
    main()
