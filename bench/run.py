"""Times recipe beside its peers, and checks that the ids are the same. See docs/performance.md."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import orjson
from features import features
from peers import END_OF_TEXT
from timing import ROOT, medians, once, ours, peer, usual

FAST = {"pt": ["pt-gigatoken", "pt-fastokens"], "sft": ["sft-handtuned"]}
SLOW = {"pt": "pt-datatrove", "sft": "sft-datasets"}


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
    kind, megabytes = source.name.split("_")[0], source.stat().st_size / 1e6
    two_rows = folder / f"{source.stem}_two.jsonl"
    with source.open("rb") as lines:
        two_rows.write_bytes(next(lines) + next(lines))
    jobs = {}
    for suffix, path in (("", source), (" start", two_rows)):
        jobs["recipe" + suffix] = ours(folder, usual(path, tokenizer))
        jobs["recipe, one thread" + suffix] = ours(folder, usual(path, tokenizer), "--threads=1")
        jobs |= {name + suffix: peer(folder, name, path, tokenizer) for name in FAST[kind]}
    timings = medians(jobs, runs)
    slow = peer(folder, SLOW[kind], source, tokenizer)
    timings[SLOW[kind]] = once(slow)
    if kind == "pt":
        check_documents(jobs["recipe"].output, source, tokenizer)
    else:
        check_chats(jobs["recipe"].output, slow.output)
    steady = {
        name: megabytes / (timings[name].seconds - timings[f"{name} start"].seconds)
        for name in jobs
        if "start" not in name
    }
    for name in [*steady, SLOW[kind]]:
        whole = timings[name].seconds
        rate = f"{steady[name]:.0f} | {steady['recipe'] / steady[name]:.2f}x" if name in steady else "| "
        ratio = whole / timings["recipe"].seconds
        print(
            f"| {source.stem} | {name} | {whole:.2f} | {ratio:.2f}x | {rate} | {timings[name].peak_mb:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a folder of pt_*.jsonl and sft_*.jsonl, which may be .zst")
    parser.add_argument("tokenizer", type=Path, help="a folder with Qwen2's tokenizer")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--features", nargs="*", metavar="GROUP", help="time features instead: all, or these groups")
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
        if arguments.features is not None:
            features(
                arguments.features, sources, arguments.tokenizer.resolve(), arguments.templates, folder, arguments.runs
            )
            return
        print("| corpus | tool | whole s | our lead | steady MB/s | our lead | peak MB |\n" + "|---" * 7 + "|")
        for name, source in sources.items():
            if name.split("_")[0] in FAST:
                compare(source, arguments.tokenizer.resolve(), folder, arguments.runs)


if __name__ == "__main__":
    main()
