"""Runs a recipe's stages as Ray tasks. `recipe submit ray` starts it with the plan as JSON."""

import json
import logging
import os
import subprocess
import sys

try:
    import ray
except ImportError:
    sys.exit(f"error: {sys.executable} has no Ray\n  help: pip install ray, or name another Python with --python")

RETRIES = 3


def run_task(command: list[str], folder: str, hub: dict[str, str]) -> str:
    done = subprocess.run(
        command, cwd=folder, env=os.environ | hub, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr or f"recipe ended with status {done.returncode}")
    return done.stdout


def main() -> None:
    plan = json.loads(sys.argv[1])
    try:
        ray.init(address=plan["address"], logging_level=logging.ERROR)
    except ConnectionError as error:
        sys.exit(f"error: no Ray cluster at {plan['address']}: {error}")
    task = ray.remote(num_cpus=plan["cpus"], max_retries=RETRIES, retry_exceptions=True, scheduling_strategy="SPREAD")(
        run_task
    )
    # As an argument, since Ray shows a runtime environment on its dashboard, and this holds the token.
    hub = {name: value for name, value in os.environ.items() if name.startswith(("HF_", "HUGGING"))}
    for stage, workers in plan["stages"]:
        print(f"{stage}: {workers} to run", file=sys.stderr, flush=True)
        shares = [["--stage", stage, "--worker", f"{index}/{workers}"] for index in range(workers)]
        try:
            ray.get([task.remote(plan["command"] + share, plan["folder"], hub) for share in shares])
        except ray.exceptions.RayError as error:
            sys.exit(str(getattr(error, "cause", error)))
    # With everything done, this prints the summary.
    print(run_task([*plan["command"], "--stage", "write"], plan["folder"], hub), end="")


if __name__ == "__main__":
    main()
