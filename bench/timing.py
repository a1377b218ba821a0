"""Times whole processes, in turn, each starting with an empty output."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "target" / "release"


@dataclass
class Job:
    command: list[Any]
    output: Path


@dataclass
class Timing:
    seconds: float
    user_seconds: float
    cpu_seconds: float
    peak_mb: float


def once(job: Job) -> Timing:
    shutil.rmtree(job.output, ignore_errors=True)
    # No job pays for writing out what the one before it left in the page cache.
    os.sync()
    # Python peers would otherwise compile their imports on every run.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    usage = job.output.with_suffix(".usage")
    start = time.perf_counter()
    # A child's peak starts at its parent's size, so a small process stands between.
    done = subprocess.run(
        ["time", "-f%U %S %M", "-o", usage, *job.command], env=environment, capture_output=True, check=False
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        sys.exit(f"{job.command} failed:\n{done.stderr.decode()}")
    user_seconds, system_seconds, peak_kib = map(float, usage.read_text().split())
    return Timing(seconds, user_seconds, user_seconds + system_seconds, peak_kib * 1024 / 1e6)


def medians(jobs: dict[str, Job], runs: int) -> dict[str, Timing]:
    rounds = [{name: once(job) for name, job in jobs.items()} for _ in range(runs)]
    return {
        name: Timing(
            statistics.median(each[name].seconds for each in rounds),
            statistics.median(each[name].user_seconds for each in rounds),
            statistics.median(each[name].cpu_seconds for each in rounds),
            max(each[name].peak_mb for each in rounds),
        )
        for name in jobs
    }


def ours(folder: Path, keys: dict[str, Any], *flags: str) -> Job:
    """A run of the recipe with these keys, written under `folder`."""
    recipe = folder / f"{len(list(folder.glob('*.yaml')))}.yaml"
    output = recipe.with_suffix("")
    recipe.write_text(json.dumps(keys | {"output": {**keys.get("output", {}), "path": output}}, default=str))
    return Job([BUILD / "recipe", "run", recipe, *flags], output)


def peer(folder: Path, name: str, source: Path, tokenizer: Path) -> Job:
    output = folder / f"{name}-{source.stem}"
    return Job([sys.executable, ROOT / "bench" / "peers.py", name, source, tokenizer, output], output)


def usual(source: Path, tokenizer: Path) -> dict[str, Any]:
    """The recipe that is timed against the peers."""
    if source.name.startswith("pt"):
        processor = {"pt": {"separator": "<|endoftext|>"}}
        return {"input": source, "tokenizer": tokenizer, "processor": processor, "output": {"format": "megatron"}}
    return {"input": source, "tokenizer": tokenizer, "processor": "sft"}
