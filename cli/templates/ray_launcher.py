"""Runs a recipe's stages as Ray tasks. `recipe submit ray` starts it with the plan as JSON."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

try:
    import ray
except ImportError:
    sys.exit(f"error: {sys.executable} has no Ray\n  help: pip install ray, or name another Python with --python")

RETRIES = 3
BAD_RECIPE = 2
SECONDS_BETWEEN_LINES = 10
# Keys and settings for the hub and for buckets.
PASSED_ON = ("HF_", "HUGGING", "AWS_", "AZURE_", "GOOGLE_")


def run_task(command: list[str], folder: str | None, keys: dict[str, str]) -> tuple[int, str]:
    """Returns the exit code, and the result or the error."""
    done = subprocess.run(
        command, cwd=folder, env=os.environ | keys, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode == 0:
        return 0, done.stdout
    return done.returncode, done.stderr or f"error: recipe ended with status {done.returncode}"


def run_stage(title: str, workers: int, start: Callable[[int], Any]) -> list[str]:
    """Returns the workers' results. A terminal's line of progress is written over; a log gets one every few seconds."""
    running, results = {start(worker): worker for worker in range(workers)}, list[str]()
    errors: dict[int, list[str]] = {}
    started = next_line = time.monotonic()
    while True:
        now = time.monotonic()
        if sys.stderr.isatty() or now >= next_line or not running:
            line = f"{title}: {len(results)} of {workers} workers done, {now - started:.0f} s"
            print(line, end="\r" if sys.stderr.isatty() and running else "\n", file=sys.stderr, flush=True)
            next_line = now + SECONDS_BETWEEN_LINES
        if not running:
            return results
        for ended in ray.wait(list(running), num_returns=len(running), timeout=0.5)[0]:
            worker, (code, text) = running.pop(ended), ray.get(ended)
            if code == 0:
                results.append(text)
                continue
            errors.setdefault(worker, []).append(text)
            # The first, since a failure may clear work that the next attempt then misses.
            if code == BAD_RECIPE or len(errors[worker]) > RETRIES:
                sys.exit(f"\n{errors[worker][0]}")
            running[start(worker)] = worker


def main() -> None:
    plan = json.loads(sys.argv[1])
    try:
        ray.init(address=plan["address"], logging_level=logging.ERROR)
    except ConnectionError as error:
        sys.exit(f"error: no Ray cluster at {plan['address']}: {error}")
    # Ray itself tries again where a node is lost.
    task = ray.remote(num_cpus=plan["cpus"], max_retries=RETRIES, scheduling_strategy="SPREAD")(run_task)
    # As an argument, since Ray shows a runtime environment on its dashboard.
    keys = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}

    def start(stage: str, workers: int, worker: int) -> Any:
        share = ["--json", "--stage", stage, "--worker", f"{worker}/{workers}"]
        return task.remote(plan["command"] + share, plan["folder"], keys)

    for number, (stage, workers) in enumerate(plan["stages"], 1):
        try:
            results = run_stage(f"[{number}/{len(plan['stages'])}] {stage}", workers, partial(start, stage, workers))
        except ray.exceptions.RayError as error:
            sys.exit(f"\n{getattr(error, 'cause', error)}")
        if any('"status":"up_to_date"' in result for result in results):
            break
    # With everything done, this prints the summary.
    sys.exit(subprocess.run([*plan["here"], "--stage", "write"], check=False).returncode)


if __name__ == "__main__":
    main()
