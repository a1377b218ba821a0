import json
import os
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT / "recipes" / "samples"
BUILD = Path(os.environ.get("RECIPE_BUILD", ROOT / "target" / "release"))
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SELECTING = {"dedup": "near", "shuffle": True, "split": {"validation": 30}}

# For the S3 server and its proxy.
sys.path.append(str(ROOT / "bench"))
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["ACCELERATE_USE_CPU"] = "true"


def command(*arguments, check=True):
    done = subprocess.run([BUILD / "recipe", *map(str, arguments)], capture_output=True, text=True, check=False)
    assert not check or done.returncode == 0, done.stderr
    return done


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.count = 0

    def recipe(self, data, processor, tokenizer=SMOLLM, output=None, **keys):
        """`data` is a list of records, or the name of a sample file."""
        self.count += 1
        source = SAMPLES / data if isinstance(data, str) else write_jsonl(self.folder / f"{self.count}.jsonl", data)
        output = {"path": f"out{self.count}", **(output or {})}
        keys |= {"input": source, "tokenizer": tokenizer, "processor": processor, "output": output}
        path = self.folder / f"{self.count}.yaml"
        path.write_text(json.dumps(keys, default=str, ensure_ascii=False))
        return path

    def run(self, *arguments, **keys):
        return json.loads(command("run", self.recipe(*arguments, **keys), "--json").stdout)

    def rows(self, *arguments, output=None, **keys):
        result = self.run(*arguments, output={"format": "jsonl", **(output or {})}, **keys)
        return [
            row for shard in result["splits"]["train"]["shards"] for row in read_jsonl(f"{result['output']}/{shard}")
        ]

    def preview(self, *arguments, **keys):
        return command("preview", self.recipe(*arguments, **keys), "--json", "--limit", 10_000, check=False)


@pytest.fixture
def work(tmp_path, monkeypatch):
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return Workspace(tmp_path)


def tiny(kind, tokenizer, **settings):
    """A random Llama small enough to take a step in a moment."""
    import torch
    from transformers import LlamaConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    return kind(LlamaConfig(**sizes, **ids, initializer_range=0.5, **settings))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIPE_CACHE", str(tmp_path / "recipe-cache"))


def exchange(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def sums(count):
    """Every third answer is wrong."""
    answers = ((number, 2 * number + (number % 3 == 0)) for number in range(count))
    return [{"messages": exchange(f"{n} 加 {n} 是多少？", str(answer)), "n": n} for n, answer in answers]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def documents(count, seed, words=40):
    """One in ten is an earlier one with a word added."""
    dice, texts = random.Random(seed), []
    for number in range(count):
        fresh = " ".join(map(str, dice.choices(range(10**6), k=words)))
        texts.append(dice.choice(texts) + " more" if number % 10 == 9 else fresh)
    return [{"text": text} for text in texts]


class Bucket:
    """The command reaches it through the proxy, and the test itself directly."""

    def __init__(self, client, proxy):
        self.client, self.proxy, self.name = client, proxy, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.mkdir(self.name)

    def put(self, *paths):
        found = [file for path in map(Path, paths) for file in [path, *path.rglob("*")] if file.is_file()]
        self.client.pipe({f"{self.name}/{file}": file.read_bytes() for file in found})

    def files(self, prefix):
        root = f"{self.name}/{prefix}"
        return {Path(name).relative_to(root): self.client.cat_file(name) for name in self.client.find(root)}


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    import s3

    with s3.server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3_server, tmp_path, monkeypatch):
    import s3

    monkeypatch.chdir(tmp_path)
    with s3.proxy(s3_server) as proxy:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in s3.variables(proxy.port).items():
            monkeypatch.setenv(name, value)
        yield Bucket(s3_server.client(), proxy)
