"""Times each feature against the first, plain job of its group."""

import csv
import json
import random
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from peers import rows
from timing import BUILD, Job, medians, ours, peer, usual


class Groups:
    def __init__(self, sources: dict[str, Path], tokenizer: Path, templates: Path | None, folder: Path) -> None:
        self.sources, self.tokenizer, self.template_folder, self.folder = sources, tokenizer, templates, folder

    def job(self, corpus: str, *flags: str, **keys: Any) -> Job:
        return ours(self.folder, usual(self.sources[corpus], self.tokenizer) | keys, *flags)

    def written(self, name: str, records: list[Any]) -> Path:
        (self.folder / name).write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records))
        return self.folder / name

    def repeated(self, corpus: str, times: int) -> Path:
        """For memory alone: a tokenizer remembers words, so repeats say nothing about speed."""
        path = self.folder / f"{corpus}_{times}.jsonl"
        with path.open("wb") as out:
            for _ in range(times):
                with self.sources[corpus].open("rb") as source:
                    shutil.copyfileobj(source, out)
        return path

    def inputs(self, corpus: str) -> dict[str, Job]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        records, stem = rows(str(self.sources[corpus])), self.folder / f"as_{corpus}"
        stem.with_suffix(".json").write_text(json.dumps(records, ensure_ascii=False))
        pq.write_table(pa.Table.from_pylist(records), stem.with_suffix(".parquet"))
        with stem.with_suffix(".csv").open("w", newline="") as out:
            cells = (
                [each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in row.values()]
                for row in records
            )
            csv.writer(out).writerows([list(records[0]), *cells])
        subprocess.run(["zstd", "-q", self.sources[corpus], "-o", stem.with_suffix(".jsonl.zst")], check=True)
        jobs = {
            ending: self.job(corpus, input=stem.with_suffix(f".{ending}"))
            for ending in ("json", "parquet", "csv", "jsonl.zst")
        }
        steps = [{"normalize": ["nfc", "typography"]}, {"replace": {"colour": "color", "&amp;": "&"}}]
        return {"jsonl": self.job(corpus), **jobs, "normalize and replace": self.job(corpus, steps=steps)}

    def outputs(self) -> dict[str, Job]:
        return {
            name: self.job("pt_en", output={"format": name})
            for name in ("parquet", "arrow", "hdf5", "megatron", "jsonl")
        }

    def chats(self) -> dict[str, Job]:
        jobs = {
            "sft_en": self.job("sft_en"),
            "as a plugin": self.job("sft_en", processor="exported_sft", plugins=[BUILD / "exported_sft"]),
            "best_fit": self.job("sft_en", pack="best_fit", max_length=4096),
            "exact dedup and shuffle": self.job("sft_en", dedup="exact", shuffle=True),
        }
        for name in ("qwen3", "llama3_1") if self.template_folder else ():
            template = f"{self.template_folder}/{name}.jinja"
            jobs[name] = self.job("sft_en", tokenizer={"path": self.tokenizer, "chat_template": template})
        return jobs

    def jobs(self) -> dict[str, Job]:
        """The daily jobs of post-training, on records that have an id and a source."""
        records = rows(str(self.sources["sft_en_large"]))
        named = [{"id": number, "source": f"set {number % 7}", **record} for number, record in enumerate(records)]
        job = partial(self.job, "sft_en_large", input=(path := self.written("named.jsonl", named)))
        stats = job()
        return {
            "sft_en_large": job(),
            "keep, untyped": job(output={"keep": ["source", "id", "$input", "$file", "$line"]}),
            "keep, typed": job(output={"keep": [{"source": "string", "id": "int"}, "$input", "$file", "$line"]}),
            "sample 90%": job(input={"path": path, "sample": "90%"}),
            "sample 10%": job(input={"path": path, "sample": "10%"}),
            "turns at 2,048": job(max_length=2048, overflow="turns"),
            "turns at 512": job(max_length=512, overflow="turns"),
            "stats": Job([stats.command[0], "stats", stats.command[2]], stats.output),
        }

    def processors(self) -> dict[str, Job]:
        pairs = {"input": self.sources["pref"]}
        chats = [row["messages"][:2] for row in rows(str(self.sources["sft_en"]))]
        texts = [{"source": first["content"], "target": second["content"]} for first, second in chats]
        words = [{"tokens": words, "labels": [0] * len(words)} for row in texts if (words := row["target"].split())]
        bert = {"tokenizer": "google-bert/bert-base-cased", "max_length": 512, "output": {}}
        t5 = {"tokenizer": "google-t5/t5-small", "input": self.written("seq2seq.jsonl", texts)}
        jobs = {name: self.job("sft_en", processor=name, **pairs) for name in ("rm", "dpo", "ppo")}
        jobs["mlm"] = self.job("pt_en", processor="mlm", **bert)
        jobs["seq2seq"] = self.job("sft_en", processor="seq2seq", **t5)
        tagged = self.written("words.jsonl", words)
        jobs["token_classification"] = self.job("sft_en", processor="token_classification", input=tagged, **bert)
        for name in ("check", "preview"):
            run = self.job("sft_zh")
            jobs[name] = Job([run.command[0], name, run.command[2]], run.output)
        return jobs

    def turns(self) -> dict[str, Job]:
        texts = [message["content"] for row in rows(str(self.sources["sft_en"])) for message in row["messages"]]
        messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
        chats = {
            size: [{"messages": messages[at : at + size]} for at in range(0, len(messages), size)]
            for size in (4, 40, 400, 4000)
        }
        paths = {size: self.written(f"{size}.jsonl", each) for size, each in chats.items()}
        jobs = {f"{size} turns": self.job("sft_en", input=path) for size, path in paths.items()}
        for size in (40, 400, 4000):
            keys = {"input": paths[size], "max_length": 25 * size, "overflow": "turns"}
            jobs[f"{size} turns, cut to {25 * size:,} tokens"] = self.job("sft_en", **keys)
        return jobs

    def lengths(self) -> dict[str, Job]:
        text = "\n".join(row["text"] for row in rows(str(self.sources["pt_zh"])))
        short = self.written("short.jsonl", [{"text": text[at : at + 20]} for at in range(0, len(text), 20)])
        return {
            "pt_zh": self.job("pt_zh"),
            "as one document": self.job("pt_zh", input=self.written("one.jsonl", [{"text": text}])),
            "as rows of 20 characters": self.job("pt_zh", input=short),
            "its first two rows": self.job("pt_zh", "--limit=2"),
            "near dedup": self.job("pt_zh", dedup="near"),
            "decontaminated": self.job(
                "pt_zh", decontaminate={"against": {"path": self.sources["sft_zh"], "limit": 2000}}
            ),
        }

    def agents(self) -> dict[str, Job]:
        """Traces with five tools, and six calls that each come with reasoning."""
        texts = iter([message["content"] for row in rows(str(self.sources["sft_en"])) for message in row["messages"]])
        tools = [
            {"type": "function", "function": {"name": f"tool_{number}", "description": next(texts), "parameters": {}}}
            for number in range(5)
        ]
        traces = []
        for words in zip(*[texts] * 21, strict=False):
            messages: list[Any] = [{"role": "user", "content": words[0]}]
            for reasoning, query, result in zip(words[1:19:3], words[2:19:3], words[3:19:3], strict=True):
                call = {"type": "function", "function": {"name": "tool_0", "arguments": {"query": query}}}
                messages.append({"role": "assistant", "reasoning_content": reasoning, "tool_calls": [call]})
                messages.append({"role": "tool", "content": result})
            messages.append({"role": "assistant", "reasoning_content": words[19], "content": words[20]})
            traces.append({"messages": messages, "tools": tools})
        qwen3 = {"path": self.tokenizer, "chat_template": f"{self.template_folder}/qwen3.jinja"}
        return {
            "sft_en": self.job("sft_en", tokenizer=qwen3),
            "as agent traces": self.job("sft_en", tokenizer=qwen3, input=self.written("traces.jsonl", traces)),
        }

    def wide(self) -> dict[str, Job]:
        """Inputs that unpack to far more than they take on disk, and a large evaluation set."""
        import pyarrow as pa
        import pyarrow.parquet as pq
        from pyarrow import feather

        jobs, steps = {}, [{"filter": {"max_length": 50}}]
        for count in (5_000, 50_000):
            path = self.folder / f"{count}.feather"
            texts = [f"{number} " + "tide " * 2_000 for number in range(count)]
            feather.write_feather(pa.table({"text": [*texts, "short"]}), path)
            jobs[f"Feather, {count:,} rows of 10 KB"] = self.job("pt_en", input=path, steps=steps)
        for count in (800, 8_000):
            path = self.folder / f"{count}.parquet"
            repeated = pa.DictionaryArray.from_arrays([0] * count + [1], ["tide " * 100_000, "short"])
            pq.write_table(pa.table({"text": repeated}), path, store_schema=False)
            jobs[f"Parquet, {count:,} rows of one 500 KB value"] = self.job("pt_en", input=path, steps=steps)
        dice = random.Random(0)
        words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=dice.randint(3, 8))) for _ in range(5000)]
        questions = [{"question": " ".join(dice.choices(words, k=100))} for _ in range(300_000)]
        against = {"against": self.written("questions.jsonl", questions)}
        jobs["a 200 MB evaluation set"] = self.job("pt_en", "--limit=2", decontaminate=against)
        return jobs

    def memory(self) -> dict[str, Job]:
        larger = self.repeated("sft_zh", 10)
        array = self.folder / "larger.json"
        array.write_bytes(b"[" + b",".join(larger.read_bytes().splitlines()) + b"]")
        formats = {
            f"ten times, {name}": self.job("sft_zh", input=larger, output={"format": name})
            for name in ("hdf5", "jsonl")
        }
        return {
            "sft_zh": self.job("sft_zh"),
            "8 threads": self.job("sft_zh", "--threads=8"),
            "ten times": self.job("sft_zh", input=larger),
            "ten times, packed Arrow": self.job(
                "sft_zh", input=larger, pack="best_fit", max_length=4096, output={"format": "arrow"}
            ),
            "ten times, from a JSON array": self.job("sft_zh", input=array),
            **formats,
            "ten times pt_zh, megatron": self.job("pt_zh", input=self.repeated("pt_zh", 10)),
        }

    def large(self) -> dict[str, Job]:
        """Five gigabytes with everything on. Each copy's paragraphs are drawn afresh, so that dedup keeps them."""
        parts = [part for row in rows(str(self.sources["pt_en"])) for part in row["text"].split("\n\n")]
        parts, dice = [json.dumps(part[:2000] + "\n")[1:-1] for part in parts], random.Random(0)
        with (self.folder / "large.jsonl").open("w") as out:
            while out.tell() < 5e9:
                out.writelines(f'{{"text": "{"".join(dice.choices(parts, k=16))}"}}\n' for _ in range(1000))
        keys = {"dedup": "near", "shuffle": True, "split": {"test": 0.01}, "pack": "best_fit", "max_length": 4096}
        keys |= {"decontaminate": {"against": {"path": self.sources["sft_en"], "limit": 2000}}}
        source, output = {"path": self.folder / "large.jsonl", "weight": 1}, {"columns": ["input_ids", "seq_lengths"]}
        return {"5 GB": self.job("pt_en", input=source, output=output, **keys)}

    def near(self) -> dict[str, Job]:
        theirs = peer(self.folder, "minhash-datatrove", self.sources["pt_en"], self.tokenizer)
        return {
            "recipe": self.job("pt_en", processor="text", tokenizer=None, dedup="near", output={}),
            "datatrove": theirs,
        }

    def crowds(self) -> dict[str, Job]:
        """Near dedup where every record is like every other: 60 shared words, and a few of its own."""
        dice = random.Random(0)
        words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(5000)]
        shared, jobs = " ".join(words[:60]), {}
        for own in (2, 12):
            for count in (100_000, 1_000_000):
                records = [{"text": " ".join([shared, *dice.choices(words, k=own)])} for _ in range(count)]
                keys = {"input": self.written(f"{own}_{count}.jsonl", records), "processor": "text", "dedup": "near"}
                jobs[f"{count:,} with {own} words of their own"] = ours(self.folder, keys)
        return jobs

    def training(self) -> dict[str, Job]:
        output = self.folder / "trained"
        command = [BUILD / "recipe", "tokenizer", "train", "--input", self.sources["pt_zh"], "--output", output]
        return {
            "recipe": Job(command, output),
            "tokenizers": peer(self.folder, "train-tokenizers", self.sources["pt_zh"], self.tokenizer),
        }


def features(
    wanted: list[str], sources: dict[str, Path], tokenizer: Path, templates: Path | None, folder: Path, runs: int
) -> None:
    groups = Groups(sources, tokenizer, templates, folder)
    makers: dict[str, Callable[[], dict[str, Job]]] = {
        "chats": groups.chats,
        "jobs": groups.jobs,
        "processors": groups.processors,
        "turns": groups.turns,
        "pt_en-inputs": partial(groups.inputs, "pt_en"),
        "sft_en-inputs": partial(groups.inputs, "sft_en"),
        "outputs": groups.outputs,
        "lengths": groups.lengths,
        "agents": groups.agents,
        "wide": groups.wide,
        "memory": groups.memory,
        "large": groups.large,
        "near": groups.near,
        "crowds": groups.crowds,
        "training": groups.training,
    }
    print("| group | job | whole s | speed | peak MB |\n" + "|---" * 5 + "|")
    for group in wanted or makers:
        timings = medians(makers[group](), runs)
        plain = next(iter(timings.values())).seconds
        for name, timing in timings.items():
            print(
                f"| {group} | {name} | {timing.seconds:.2f} | {plain / timing.seconds:.0%} | {timing.peak_mb:.0f} |",
                flush=True,
            )
