"""Times the curation steps beside their peers, and says how far they agree. See docs/performance.md."""

import argparse
import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from timing import BUILD, ROOT, Job, medians, once, ours


def read(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def word_f1(found: str, wanted: str) -> float:
    a, b = (Counter(re.findall(r"\w+", text)) for text in (found, wanted))
    return 2 * (a & b).total() / (a.total() + b.total())


class Curation:
    def __init__(self, corpora: Path, model: Path, folder: Path, runs: int) -> None:
        self.corpora, self.model, self.folder, self.runs = corpora, model, folder, runs

    def source(self, corpus: str) -> Path:
        return self.corpora / f"{corpus}.jsonl"

    def job(self, source: Path, steps: list[Any], **keys: Any) -> Job:
        usual = {"input": source, "steps": steps, "processor": "text", "output": {"keep": ["$line"]}}
        return ours(self.folder, usual | keys)

    def kept(self, job: Job) -> dict[int, Any]:
        """By the record's number."""
        return {row["$line"] - 1: row for shard in sorted(job.output.glob("data/*")) for row in read(shard)}

    def written(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def beside(self, corpus: str, step: Any, peer: str | Path) -> None:
        def theirs(source: Path) -> Job:
            output = self.folder / f"peer-{source.name}"
            return Job([sys.executable, ROOT / "bench" / "curation_peers.py", peer, source, output], output)

        source = self.source(corpus)
        whole, their_whole = self.job(source, [step]), theirs(source)
        once(whole)
        kept = self.kept(whole)
        # Start-up is what one document that passes every rule takes.
        shortest = min(kept, key=lambda number: len(kept[number]["text"]))
        one = self.written("one.jsonl", json.dumps(read(source)[shortest]))
        own = medians({"whole": whole, "one": self.job(one, [step])}, self.runs)
        our_time = own["whole"].cpu_seconds - own["one"].cpu_seconds
        their_time = once(their_whole).cpu_seconds - medians({"one": theirs(one)}, 3)["one"].cpu_seconds

        def agrees(number: int, verdict: dict[str, Any]) -> bool:
            row = kept.get(number, {})
            if "class" in verdict:
                return bool(
                    row["class"] == verdict["class"] and abs(row["class_score"] - verdict["class_score"]) < 1e-4
                )
            return bool(row.get("text") == verdict.get("text"))

        agreed = [agrees(*each) for each in enumerate(read(their_whole.output))]
        speed = source.stat().st_size / 1e6 / our_time
        times = f"{our_time:.2f} | {speed:.0f} | {their_time:.1f} | {their_time / our_time:.1f}x"
        print(f"| {corpus} | {step} | {times} | {sum(agreed)} of {len(agreed)} |", flush=True)

    def peers(self) -> None:
        print("| corpus | step | CPU s | MB/s | the peer's CPU s | our lead | the same result |")
        self.beside("web_en", {"quality": "fineweb"}, "fineweb")
        self.beside("web_zh", {"quality": "fineweb2_zh"}, "fineweb2_zh")
        for corpus in ("web_en", "web_zh"):
            self.beside(corpus, {"classify": str(self.model)}, self.model)

    def accuracy(self) -> None:
        pages, languages = self.job(self.source("pages"), ["extract"]), self.job(self.source("web_multi"), ["language"])
        once(pages)
        scores = [word_f1(row["text"], row["main_text"]) for row in self.kept(pages).values()]
        print(f"extract: mean word F1 {sum(scores) / len(read(self.source('pages'))):.3f}")
        once(languages)
        # The labels start with a code of three letters, and so mostly with that of two.
        others = {"pes": "fa", "spa": "es", "tur": "tr", "por": "pt", "pol": "pl", "jpn": "ja", "ind": "id"}
        rows = [row for row in self.kept(languages).values() if not row["lang"].startswith("yue")]
        right = sum(row["language"] == others.get(row["lang"][:3], row["lang"][:2]) for row in rows)
        print(f"language: {right} of {len(rows)} as labelled")

    def lists(self) -> dict[str, Any]:
        dice = random.Random(0)
        names = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(2_000_000)]
        words, domains = self.written("words.txt", "\n".join(names)), self.written("sites.txt", ".com\n".join(names))
        return {"blocklist": {"words": words, "domains": domains, "field": "url?"}}

    def steps(self) -> None:
        print("| corpus | step | wall s | CPU s | peak MB | at ten times the input | as a plugin |")
        cases = [
            ("web_en", {"quality": "fineweb"}),
            ("web_zh", {"quality": "fineweb2_zh"}),
            ("web_en", "language"),
            ("web_en", {"classify": self.model}),
            ("web_en", self.lists()),
            ("web_en", "redact"),
            ("web_zh", {"chinese": "traditional"}),
            ("pages", "extract"),
        ]
        for corpus, step in cases:
            tenfold = self.written("tenfold.jsonl", self.source(corpus).read_text() * 10)
            jobs = {
                "usual": self.job(self.source(corpus), [step]),
                "tenfold": self.job(tenfold, [step]),
                "loaded": self.job(tenfold, [step], plugins=[BUILD / "exported_curate"]),
            }
            usual, large, loaded = medians(jobs, self.runs).values()
            figures = f"{usual.seconds:.2f} | {usual.cpu_seconds:.2f} | {usual.peak_mb:.0f}"
            grown = f"{large.seconds:.2f} s, {large.peak_mb:.0f} MB | {large.seconds / loaded.seconds:.0%}"
            print(f"| {corpus} | {step} | {figures} | {grown} |", flush=True)

    def extremes(self) -> None:
        """One document of 5 MB and of 50 MB, through every rule: ten times the text should take ten times as long."""
        print("| one document | step | s for 5 MB | s for 50 MB | peak MB |")
        english, chinese = ("\n".join(row["text"] for row in read(self.source(name))) for name in ("web_en", "web_zh"))
        # Both sizes repeat their text, since that is more work than text which does not.
        english, chinese = english[:2_000_000], chinese[:700_000]
        texts = {
            "English": english,
            "English on one line": english.replace("\n", " "),
            "Chinese with no mark": re.sub(r"[^一-龥]", "", chinese),
            "one word": "a",
            "brackets": "([",
            "digits and dots": "1.13",
            "addresses": "a@b-",
        }
        loose: dict[str, Any] = {
            "max_duplicate_paragraphs": 1,
            "max_duplicate_paragraph_chars": 1,
            "max_duplicate_lines": 1,
        }
        loose |= {"max_duplicate_line_chars": 1} | {f"max_duplicate_{size}grams": 1 for size in range(5, 11)}
        loose |= {f"max_top_{size}gram": None for size in (2, 3, 4)}
        listed = {"blocklist": {"words": self.written("few.txt", "a a a b\n((x\n的的的")}}
        for name, text in texts.items():
            words = {"words": "chinese" if name.startswith("Chinese") else "english"}
            kinds: dict[str, list[Any]] = {
                "quality": [{"gopher_repetition": words | loose}, {"c4": words | {"curly_bracket": False}}],
                "the others": ["language", {"classify": self.model}, "redact", {"chinese": "traditional"}, listed],
            }
            for kind, steps in kinds.items():
                timings = []
                for size in (5_000_000, 50_000_000):
                    page = (text.encode() * (size // len(text.encode()) + 1))[:size].decode(errors="ignore")
                    # A run must keep something.
                    records = [{"text": page}, {"text": "It rained. We left. She stayed. He sang. They slept。是。"}]
                    source = self.written(
                        "page.jsonl", "\n".join(json.dumps(each, ensure_ascii=False) for each in records)
                    )
                    timings.append(once(self.job(source, steps)))
                small, large = timings
                print(
                    f"| {name} | {kind} | {small.seconds:.2f} | {large.seconds:.2f} | {large.peak_mb:.0f} |", flush=True
                )


def main() -> None:
    groups = ["peers", "accuracy", "steps", "extremes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="a folder with web_en, web_zh, web_multi and pages, each a .jsonl")
    parser.add_argument("model", type=Path, help="fastText's lid.176.ftz")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    arguments = parser.parse_args()
    for group in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            curation = Curation(arguments.corpora.resolve(), arguments.model.resolve(), Path(scratch), arguments.runs)
            getattr(curation, group)()


if __name__ == "__main__":
    main()
