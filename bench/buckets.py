"""Times runs from and to an S3 server on this machine, and shows how evenly 16 workers share a run. It needs pt_code."""

import os
import resource
import shutil
import statistics
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import s3
from timing import BUILD, Job, Timing, once, ours, usual

WORKERS = 16
DELAY_SECONDS = 0.03
SELECTING = {"dedup": "near", "shuffle": True}


def cpu_seconds_of(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def serving_seconds(server: s3.Server) -> float:
    """The proxy is a part of this process."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    return cpu_seconds_of(server.pid) + own.ru_utime + own.ru_stime


class Bench:
    def __init__(self, server: s3.Server, source: Path, tokenizer: Path, folder: Path) -> None:
        self.server, self.source, self.keys, self.folder = server, source, usual(source, tokenizer), folder
        self.client = server.client()
        self.client.mkdir("bench")
        self.client.put(str(source), "bench/in/0.jsonl")

    def on_disk(self, keys: dict[str, Any]) -> Job:
        return ours(self.folder, self.keys | keys)

    def in_bucket(self, keys: dict[str, Any]) -> Job:
        job = ours(self.folder, self.keys | keys | {"input": "s3://bench/in/"})
        return replace(job, command=[*job.command, "--output=s3://bench/out"])

    def clear(self, port: int) -> None:
        os.environ.update(s3.variables(port))
        if found := self.client.find("bench/out"):
            self.client.rm(found)

    def served(self, job: Job, port: int) -> tuple[Timing, float]:
        """Also its time without the share of all cores that the server and the proxy took."""
        self.clear(port)
        before = serving_seconds(self.server)
        timing, cores = once(job), len(os.sched_getaffinity(0))
        return timing, max(timing.seconds - (serving_seconds(self.server) - before) / cores, timing.cpu_seconds / cores)

    def speeds(self, name: str, keys: dict[str, Any], runs: int) -> None:
        disk, bucket, rounds = self.on_disk(keys), self.in_bucket(keys), []
        with s3.proxy(self.server) as proxy:
            proxy.delay = DELAY_SECONDS
            for _ in range(runs):
                proxy.requests.clear()
                rounds.append((once(disk), self.served(bucket, self.server.port), self.served(bucket, proxy.port)))
        on_disk = statistics.median(each[0].seconds for each in rounds)
        print(f"{name}: {on_disk:.1f} s and {max(each[0].peak_mb for each in rounds):.0f} MB on disk")
        for label, found in [("bucket", [each[1] for each in rounds]), ("with 30 ms", [each[2] for each in rounds])]:
            whole, own = (
                statistics.median(each[0].seconds for each in found),
                statistics.median(each[1] for each in found),
            )
            peak = max(each[0].peak_mb for each in found)
            print(
                f"  {label}: {on_disk / own:.0%} of that speed ({on_disk / whole:.0%} with the server), {peak:.0f} MB"
            )
        methods = Counter(method for method, *_ in proxy.requests)
        for_8_mb = methods.total() / (self.source.stat().st_size / 8e6)
        print(f"  {for_8_mb:.1f} requests for each 8 MB of input: {dict(methods)}", flush=True)
        shutil.rmtree(disk.output)

    def balance(self, name: str, keys: dict[str, Any]) -> None:
        """Units are small, so that this corpus has a few for each worker, as a large one has."""
        job = self.in_bucket(keys | {"unit_size": "8MB"})
        plain = self.served(job, self.server.port)[0].cpu_seconds
        self.clear(self.server.port)
        asking: list[Any] = [BUILD / "recipe", "submit", "stages", *job.command[2:]]
        seconds = {}
        for stage in subprocess.check_output(asking, text=True).split():
            workers = 1 if stage == "plan" else WORKERS
            shares = [[f"--stage={stage}", f"--worker={worker}/{workers}", "--threads=1"] for worker in range(workers)]
            seconds[stage] = [once(replace(job, command=job.command + share)).cpu_seconds for share in shares]
        longest, total = sum(map(max, seconds.values())), sum(map(sum, seconds.values()))
        print(f"{name}: each stage's longest worker sums to {longest:.1f} s, {longest / total:.1%} of {total:.0f} s")
        # Every worker loads the tokenizer, which evens them out. The quickest does little else.
        start = min(map(min, seconds.values()))
        longest, total = longest - start * len(seconds), total - start * sum(map(len, seconds.values()))
        print(
            f"  without {start:.2f} s for each start, {longest / total:.1%} of {total:.0f} s; one process: {plain:.0f} s"
        )
        for stage, each in seconds.items():
            print(
                f"  {stage}: {sum(each) - start * len(each):.1f} s, the longest {max(each) - start:.2f} s", flush=True
            )

    def memory(self, name: str, keys: dict[str, Any], times: int) -> None:
        for copy in range(1, times):
            self.client.copy("bench/in/0.jsonl", f"bench/in/{copy}.jsonl")
        timing, own = self.served(self.in_bucket(keys), self.server.port)
        print(f"{name}, {times} times the input: {timing.peak_mb:.0f} MB, {own:.0f} s", flush=True)


def buckets(source: Path, tokenizer: Path, folder: Path, runs: int) -> None:
    with s3.server(folder) as server:
        bench = Bench(server, source, tokenizer, folder)
        variants: dict[str, dict[str, Any]] = {"plain": {}, "near dedup and a shuffle": SELECTING}
        for name, keys in variants.items():
            bench.speeds(name, keys, runs)
        for name, keys in variants.items():
            bench.balance(name, keys)
        # Ten times would take 60 GB of disk.
        bench.memory("a shuffle", {"shuffle": True}, 4)
        bench.memory("plain", {}, 10)
