"""Shows on a small machine what a large one would gain. It needs pt_code and sft_en_large."""

import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

from busiest_thread import measure
from timing import BUILD, Job, medians, ours, usual


def cores(sources: dict[str, Path], tokenizer: Path, folder: Path, runs: int) -> None:
    def job(corpus: str, *flags: str, **keys: Any) -> Job:
        return ours(folder, usual(sources[corpus], tokenizer) | keys, *flags)

    def busiest_share(job: Job) -> float:
        shutil.rmtree(job.output, ignore_errors=True)
        return measure(job.command)["busiest"]

    packed = folder / "packed"
    packed.mkdir()
    split = ["split", "--number=l/64", "--filter=gzip -4 > $FILE.jsonl.gz", str(sources["pt_code"])]
    subprocess.run(split, cwd=packed, check=True)
    selecting = {"dedup": "exact", "shuffle": True, "pack": "best_fit", "max_length": 4096, "output": {}}
    variants: dict[str, dict[str, Any]] = {"plain": {}, "64 gzip files": {"input": packed}, "selected": selecting}
    for name, keys in variants.items():
        on_32, on_64 = job("pt_code", "--threads=32", **keys), job("pt_code", "--threads=64", **keys)
        share = statistics.median(busiest_share(on_32) for _ in range(runs))
        peak = medians({name: on_64}, runs)[name].peak_mb
        print(f"pt_code, {name}: the busiest of 32 threads does {share:.1%}; 64 take {peak:.0f} MB", flush=True)

    for corpus in ("pt_code", "sft_en_large"):
        jobs = {f"{count}": job(corpus, f"--threads={count}") for count in (1, 2)}
        jobs |= {f"load {count}": job(corpus, f"--threads={count}", "--limit=2") for count in (1, 2)}
        timings = medians(jobs, runs)
        one, two = (timings[f"{count}"].seconds - timings[f"load {count}"].seconds for count in (1, 2))
        print(f"{corpus}: two threads run at {one / two:.2f}x one, the load taken off", flush=True)

    naps = folder / "naps.jsonl"
    naps.write_text('{"text": "sleep"}\n' * 3_000)
    sleeping = {"input": naps, "processor": "faulty", "plugins": [BUILD / "faulty"]}
    sleeping["tokenizer"] = Path(__file__).resolve().parents[1] / "recipes" / "samples" / "tokenizer"
    timings = medians({f"{count}": ours(folder, sleeping, f"--threads={count}") for count in (1, 32)}, 1)
    print(f"a processor that sleeps: 32 threads run at {timings['1'].seconds / timings['32'].seconds:.1f}x one")
