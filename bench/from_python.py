"""Times the Python package beside `datasets.map` and `apply_chat_template`. See docs/performance.md."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import datasets
import psutil
import recipe_rs as recipe
from peers import CORES, messages
from python_jobs import reference
from timing import ROOT, Job, medians
from transformers import AutoTokenizer


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def own_peak_mb(job: Job) -> float:
    """Of the main process, less the files that it maps, which the user's own data set is."""
    process, peak = psutil.Popen(job.command), 0
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.005)
    return peak / 1e6


def whole_processes(chats: list[Any], tokenizer: Path, folder: Path, runs: int) -> None:
    data = datasets.Dataset.from_list([{"messages": chat} for chat in chats])
    data.save_to_disk(folder / "usual")
    datasets.concatenate_datasets([data] * 10).save_to_disk(folder / "tenfold")
    data.take(12_000).save_to_disk(folder / "few")

    def job(tool: str, check: str, size: str = "usual", cores: int = CORES) -> Job:
        output = folder / f"{tool}-{check}-{size}-{cores}"
        script = ROOT / "bench" / "python_jobs.py"
        return Job([sys.executable, script, tool, check, folder / size, tokenizer, output, str(cores)], output)

    for check in ("none", "light"):
        jobs = {tool: job(tool, check) for tool in ("recipe", "datasets")}
        ours, theirs = (each.seconds for each in medians(jobs, runs).values())
        if len({(each.output / "last.json").read_text() for each in jobs.values()}) != 1:
            sys.exit("the two give other rows")
        print(f"filter {check}: {ours:.2f} s against {theirs:.1f} s, {theirs / ours:.1f}x", flush=True)
    one, every = medians({str(cores): job("recipe", "heavy", "few", cores) for cores in (1, CORES)}, runs).values()
    print(
        f"heavy: {one.seconds:.1f} s on one core, {every.seconds:.1f} s on {CORES}, {one.seconds / every.seconds:.2f}x"
    )
    print("peak MB:", *(f"{own_peak_mb(job('recipe', 'light', size, 4)):.0f}" for size in ("usual", "tenfold")))
    imports = {name: Job([sys.executable, "-c", f"import {name}"], folder / name) for name in ("recipe_rs", "datasets")}
    print(*(f"python with {name}: {timing.seconds:.3f} s" for name, timing in medians(imports, runs).items()), sep="\n")


def in_process(chats: list[Any], tokenizer: Path) -> None:
    ours, theirs = recipe.Tokenizer(tokenizer), AutoTokenizer.from_pretrained(tokenizer)
    their_time, expected = timed(lambda: [reference(theirs, chat) for chat in chats])
    ways = {"encode_chat": lambda: list(map(ours.encode_chat, chats)), "encode_chats": lambda: ours.encode_chats(chats)}
    for name, way in ways.items():
        seconds, rows = timed(way)
        if rows != expected:
            sys.exit(f"{name} gives other rows")
        each, their_each = (1e6 * total / len(chats) for total in (seconds, their_time))
        print(f"{name}: {each:.0f} µs a chat against {their_each:.0f}, {their_time / seconds:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="sft_en.jsonl")
    parser.add_argument("tokenizer", type=Path, help="Qwen2's")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    chats = [messages(json.loads(line)) for line in arguments.corpus.read_bytes().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        whole_processes(chats, arguments.tokenizer.resolve(), Path(scratch), arguments.runs)
    in_process(chats, arguments.tokenizer)


if __name__ == "__main__":
    main()
