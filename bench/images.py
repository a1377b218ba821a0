"""Times a run on conversations with images beside counting their tokens with the processor. See docs/performance.md."""

import argparse
import json
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from peers import CORES
from timing import ROOT, Job, medians, once, ours

SIZES = [(1600, 1200), (1200, 1600), (1920, 1080), (1024, 768), (2048, 1365)]


def write_photograph(path: Path) -> None:
    """Smooth colours with grain, which compress about as a photograph does."""
    import numpy
    from PIL import Image

    dice, size = numpy.random.default_rng(int(path.stem)), random.Random(path.stem).choice(SIZES)
    colours = Image.fromarray(dice.integers(0, 256, (12, 16, 3), "u1")).resize(size, Image.Resampling.BILINEAR)
    grain = Image.frombytes("L", size, dice.bytes(size[0] * size[1])).convert("RGB")
    Image.blend(colours, grain, 0.08).save(path, quality=85)


def count_with_processor(source: str, model: str, output: str) -> None:
    """As LLaMA-Factory and TRL learn a row's length."""
    import torch
    from datasets import load_dataset
    from transformers import AutoProcessor

    torch.set_num_threads(1)
    processor = AutoProcessor.from_pretrained(model)

    def encode(row: Any) -> dict[str, Any]:
        asking = [{"type": "image", "path": row["image"]}, {"type": "text", "text": row["question"]}]
        answering = [{"type": "text", "text": row["answer"]}]
        messages = [{"role": "user", "content": asking}, {"role": "assistant", "content": answering}]
        return {"input_ids": processor.apply_chat_template(messages, tokenize=True, return_dict=True)["input_ids"][0]}

    data = load_dataset("json", data_files=source, split="train", cache_dir=f"{output}/cache")
    data.map(encode, num_proc=CORES).save_to_disk(f"{output}/saved")


def compare(model: Path, folder: Path, count: int, runs: int) -> None:
    from datasets import load_dataset, load_from_disk

    paths = [folder / f"{number}.jpg" for number in range(count)]
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(write_photograph, paths, chunksize=50))
    print(f"{count} JPEGs, {sum(path.stat().st_size for path in paths) / 1e6:.0f} MB")
    records = (
        {"image": str(path), "question": f"What is in picture {path.stem}?", "answer": "Colours."} for path in paths
    )
    lines = "".join(json.dumps(record) + "\n" for record in records)
    (folder / "usual.jsonl").write_text(lines)
    (folder / "tenfold.jsonl").write_text(lines * 10)

    def job(source: str = "usual", verify: bool = False, **keys: Any) -> Job:
        own_input = {"path": folder / f"{source}.jsonl", "images": {"verify": verify}}
        return ours(folder, {"input": own_input, "tokenizer": model, "processor": "sft", **keys})

    jobs = {
        "plain": job(),
        "ten times": job("tenfold"),
        "dedup": job(dedup="exact"),
        "bytes": job(output={"images": "bytes"}),
    }
    timings = medians(jobs, runs) | {"verify": once(job(verify=True))}
    peer = Job(
        [sys.executable, ROOT / "bench/images.py", "--peer", folder / "usual.jsonl", model, folder / "peer"],
        folder / "peer",
    )
    timings["the processor"] = once(peer)
    written = load_dataset(str(jobs["plain"].output), split="train", cache_dir=str(folder / "cache"))
    if list(written["input_ids"]) != list(load_from_disk(peer.output / "saved")["input_ids"]):
        sys.exit("the ids differ")
    for name, timing in timings.items():
        lead = timings["the processor"].seconds / timing.seconds
        print(f"| {name} | {timing.seconds:.2f} s | {timing.peak_mb:.0f} MB | {lead:.0f}x |")


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        return count_with_processor(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with a processor")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(arguments.model.resolve(), Path(scratch), arguments.images, arguments.runs)


if __name__ == "__main__":
    main()
