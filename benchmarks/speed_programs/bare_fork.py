"""`python bare_fork.py HARNESS FOLDER COUNT` is the limit: a fork for each task and nothing else.

One process on each core has the harness compiled and its imports loaded. The inputs are already on
disk. Nothing is confined, limited, captured, stored or scored.
"""

import gc
import os
import sys

harness, folder, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
with open(harness) as source:
    code = compile(source.read(), harness, "exec")


def run(number):
    sys.argv = [harness, "--input", f"{folder}/{number}.in", "--output", f"{folder}/{number}.out"]
    exec(code, {"__name__": "__main__"})


run(0)  # Loads all that the harness will need, lazy imports too.
gc.freeze()
cores = len(os.sched_getaffinity(0))
for core in range(cores):
    if os.fork() == 0:
        for number in range(core, count, cores):
            if os.fork() == 0:
                run(number)
                os._exit(0)
            os.wait()
        os._exit(0)
for _ in range(cores):
    os.wait()
