"""Runs a recipe's stages as Ray tasks. `recipe submit ray` starts it with the plan as JSON."""

import json
import logging
import os
import subprocess
import sys
import time
from typing import Any

try:
    import ray
except ImportError:
    sys.exit(f"error: {sys.executable} has no Ray\n  help: pip install ray, or name another Python with --python")

RETRIES = 3
SECONDS_BETWEEN_LINES = 10
# Keys and settings for the hub and for buckets.
PASSED_ON = ("HF_", "HUGGING", "AWS_", "AZURE_", "GOOGLE_")


def run_task(command: list[str], folder: str | None, keys: dict[str, str]) -> str:
    done = subprocess.run(
        command, cwd=folder, env=os.environ | keys, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr or f"recipe ended with status {done.returncode}")
    return done.stdout


def wait_for(stage: str, workers: list[Any]) -> None:
    """On a terminal the line is written over. Elsewhere there is one every few seconds."""
    started, waiting, is_terminal = time.monotonic(), workers, sys.stderr.isatty()
    next_line = started
    while True:
        now = time.monotonic()
        if is_terminal or now >= next_line or not waiting:
            line = f"{stage}: {len(workers) - len(waiting)} of {len(workers)} workers done, {now - started:.0f} s"
            print(line, end="\r" if is_terminal and waiting else "\n", file=sys.stderr, flush=True)
            next_line = now + SECONDS_BETWEEN_LINES
        if not waiting:
            return
        done, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=0.5)
        ray.get(done)


def main() -> None:
    plan = json.loads(sys.argv[1])
    try:
        ray.init(address=plan["address"], logging_level=logging.ERROR)
    except ConnectionError as error:
        sys.exit(f"error: no Ray cluster at {plan['address']}: {error}")
    task = ray.remote(num_cpus=plan["cpus"], max_retries=RETRIES, retry_exceptions=True, scheduling_strategy="SPREAD")(
        run_task
    )
    # As an argument, since Ray shows a runtime environment on its dashboard.
    keys = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    for number, (stage, workers) in enumerate(plan["stages"], 1):
        shares = [["--stage", stage, "--worker", f"{index}/{workers}"] for index in range(workers)]
        started = [task.remote(plan["command"] + share, plan["folder"], keys) for share in shares]
        try:
            wait_for(f"[{number}/{len(plan['stages'])}] {stage}", started)
        except ray.exceptions.RayError as error:
            sys.exit(f"\n{getattr(error, 'cause', error)}")
    # With everything done, this prints the summary.
    sys.exit(subprocess.run([*plan["here"], "--stage", "write"], check=False).returncode)


if __name__ == "__main__":
    main()
