"""Times recipe beside its peers, and checks that the ids are the same. See docs/performance.md."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import orjson
from buckets import buckets
from cores import cores
from features import features
from peers import END_OF_TEXT
from timing import ROOT, medians, once, ours, peer, usual

FAST = {"pt": ["pt-gigatoken", "pt-fastokens"], "sft": ["sft-handtuned"]}
SLOW = {"pt": "pt-datatrove", "sft": "sft-datasets"}
LARGEST_FOR_SLOW_PEER = 200e6


def check_documents(output: Path, source: Path, tokenizer: Path) -> None:
    from tokenizers import Tokenizer

    reference = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    reference.encode_special_tokens = True
    texts = [orjson.loads(line)["text"] for line in source.read_bytes().splitlines()]
    batches = (reference.encode_batch_fast(texts[start : start + 256]) for start in range(0, len(texts), 256))
    expected = np.concatenate([np.array([*each.ids, END_OF_TEXT], np.int32) for batch in batches for each in batch])
    found = np.concatenate([np.fromfile(path, np.int32) for path in sorted(output.glob("train/*.bin"))])
    assert np.array_equal(found, expected), f"{source.name}: our ids differ from the tokenizers package's"


def check_chats(output: Path, reference: Path) -> None:
    import pyarrow.parquet as pq
    from datasets import load_from_disk

    found, expected = pq.read_table(output / "data"), load_from_disk(reference / "saved").data
    for name in ("input_ids", "labels"):
        assert found[name].equals(expected[name].cast(found[name].type)), f"our {name} differ from sft-datasets'"


def compare(source: Path, tokenizer: Path, folder: Path, runs: int) -> None:
    kind = source.name.split("_")[0]
    jobs = {"recipe": ours(folder, usual(source, tokenizer))}
    jobs |= {name: peer(folder, name, source, tokenizer) for name in FAST[kind]}
    timings = medians(jobs, runs)
    slow = peer(folder, SLOW[kind], source, tokenizer)
    # The slow peer for chats is also their reference.
    if kind == "sft" or source.stat().st_size < LARGEST_FOR_SLOW_PEER:
        timings[SLOW[kind]] = once(slow)
    if kind == "pt":
        check_documents(jobs["recipe"].output, source, tokenizer)
    else:
        check_chats(jobs["recipe"].output, slow.output)
    own = timings["recipe"]
    for name, timing in timings.items():
        wall = f"{timing.seconds:.2f} | {timing.seconds / own.seconds:.2f}x"
        user = f"{timing.user_seconds:.2f} | {timing.user_seconds / own.user_seconds:.2f}x"
        print(f"| {source.stem} | {name} | {wall} | {user} | {timing.peak_mb:.0f} |", flush=True)
    for job in [*jobs.values(), slow]:
        shutil.rmtree(job.output, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a folder of pt_*.jsonl and sft_*.jsonl, which may be .zst")
    parser.add_argument("tokenizer", type=Path, help="a folder with Qwen2's tokenizer")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--features", nargs="*", metavar="GROUP", help="time features instead: all, or these groups")
    parser.add_argument("--cores", action="store_true", help="measure how the work is shared among threads instead")
    parser.add_argument("--buckets", action="store_true", help="time runs in an S3 server, and on workers, instead")
    parser.add_argument("--templates", type=Path, help="a folder with qwen3.jinja and llama3_1.jinja, as trl has")
    parser.add_argument("--no-build", action="store_true")
    arguments = parser.parse_args()
    if not arguments.no_build:
        subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, sources = Path(scratch), {}
        for path in sorted(arguments.corpora.resolve().glob("*.jsonl*")):
            source = sources[path.name.split(".")[0]] = folder / path.stem if path.suffix == ".zst" else path
            if source != path:
                subprocess.run(["zstd", "-qd", path, "-o", source], check=True)
        if arguments.cores:
            cores(sources, arguments.tokenizer.resolve(), folder, arguments.runs)
            return
        if arguments.buckets:
            buckets(sources["pt_code"], arguments.tokenizer.resolve(), folder, arguments.runs)
            return
        if arguments.features is not None:
            features(
                arguments.features, sources, arguments.tokenizer.resolve(), arguments.templates, folder, arguments.runs
            )
            return
        print("| corpus | tool | wall s | our lead | user s | our lead | peak MB |\n" + "|---" * 7 + "|")
        for name, source in sources.items():
            if name.split("_")[0] in FAST:
                compare(source, arguments.tokenizer.resolve(), folder, arguments.runs)


if __name__ == "__main__":
    main()
