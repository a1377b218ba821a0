"""A hub data set gives the rows that `datasets` gives, and the cache serves both. The hub is a loopback server."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import command, read_jsonl

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


@pytest.fixture
def hub(work, monkeypatch):
    """The files of the data set o/d, by path."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            if "/tree/" in path:
                entries = [{"type": "file", "path": n, "size": len(c), "oid": git_id(c)} for n, c in files.items()]
                body = json.dumps(entries).encode()
            elif path.startswith("/api/"):
                body = json.dumps({"id": "o/d", "sha": COMMIT}).encode()
            else:
                body = files[path.split("/", 6)[6]]
            self.send_response(200)
            for name, value in {"Content-Length": len(body), "ETag": git_id(body), "X-Repo-Commit": COMMIT}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET  # noqa: N815

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HUB_CACHE", str(work.folder / "hub"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    yield files
    server.shutdown()


def content(name):
    """A file whose one record is its own name."""
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"text": [name]}), file := io.BytesIO())
        return file.getvalue()
    text = {"csv": f"text\n{name}\n", "tsv": f"text\n{name}\n", "txt": f"{name}\n"}.get(name.rpartition(".")[2])
    return (text or json.dumps({"text": name}) + "\n").encode()


def card(yaml, ending="\n"):
    return {"README.md": f"---\n{yaml}\n---\nAbout.\n".replace("\n", ending).encode()}


def one(keys):
    return card(f"configs:\n- {{config_name: default, {keys}}}")


def ours(work, **keys):
    recipe = {"input": {"path": "hf://datasets/o/d", **keys}, "processor": "text", "output": "out"}
    (work.folder / "r.yaml").write_text(json.dumps(recipe))
    done = command("run", "r.yaml", "--overwrite", check=False)
    return done.stderr or [row["text"] for row in read_jsonl("out/data/train-00000-of-00001.jsonl")]


TWO = "configs:\n- {config_name: default, data_files: en/*}\n- {config_name: fr, data_files: fr/*}"
BOTH = "en/a.jsonl fr/a.jsonl"
LAYOUTS = {
    "one file": ("a.jsonl", {}),
    "nested files": ("b.jsonl a/z.jsonl a/b/c.json", {}),
    "two formats of one table": ("data.jsonl data.parquet", {}),
    "the commoner format": ("a.csv b.csv c.parquet", {}),
    "json before csv": ("a.csv a.json", {}),
    "text beside json": ("a.jsonl notes.txt", {}),
    "text alone": ("a.txt b.txt", {}),
    "shards beside raw files": ("data/train-00000-of-00001.parquet raw/train.parquet", {}),
    "shards of other splits": ("data/sft-00000-of-00001.parquet data/holdout-00000-of-00001.parquet", {}),
    "shards of a further split": ("data/train-00000-of-00001-ab12.parquet data/extra-00000-of-00001.parquet", {}),
    "shards with longer names": ("data/train_sft-00000-of-00001.parquet data/test_sft-00000-of-00001.parquet", {}),
    "shards outside data": ("en/train-00000-of-00001.parquet en/extra-00000-of-00001.parquet", {}),
    "evaluation alone is named": ("data.jsonl evaluation.jsonl", {}),
    "capitals": ("Train.jsonl Test.jsonl", {}),
    "eval is test": ("train.jsonl eval.jsonl", {}),
    "dev is validation": ("training.jsonl dev.jsonl val_2.jsonl testing.jsonl", {}),
    "words set off by digits": ("my1train2.jsonl a-test.jsonl", {}),
    "words inside words": ("restrain.jsonl contest.jsonl", {}),
    "a file in no split": ("train.jsonl more.jsonl", {}),
    "folders": ("train/a.jsonl test/a.jsonl valid/a.jsonl", {}),
    "folders before file names": ("train/test.jsonl eval_set/a.jsonl train.jsonl", {}),
    "deep folders": ("en/train/0.parquet fr/partial-train/0.parquet en/test/0.parquet", {}),
    "a name of two splits": ("train_test.jsonl train.jsonl", {}),
    "hidden and special": ("a.jsonl .b.jsonl .cache/c.jsonl __MACOSX/d.jsonl", {}),
    "the repository's own files": ("a.jsonl config.json", {"README_zh.md": b"hello", ".gitattributes": b""}),
    "spaces and Chinese": ("训练/一#.jsonl", {"a b.jsonl": content("a b.jsonl")}),
    "a card without subsets": ("train.jsonl test.jsonl", card("license: mit")),
    "subsets": (BOTH, card(TWO)),
    "a key twice": (BOTH, card(f"license: mit\nlicense: mit\n{TWO}")),
    "a huge card": (BOTH, card("tags:\n" + "- abcdefghijklmnopqrstuvwxyz\n" * 38_000 + TWO)),
    "CRLF": (BOTH, card(TWO, "\r\n")),
    "an anchor": (BOTH, card("x: &all en/*\nconfigs:\n- {config_name: en, data_files: *all}")),
    "a default by flag": (BOTH, card(TWO.replace("default", "en").replace("fr,", "fr, default: true,"))),
    "a standalone YAML": (BOTH, {".huggingface.yaml": TWO.encode()}),
    "globs": ("a/q/1.jsonl b/1.jsonl c/x0.jsonl c/x2.jsonl", one("data_files: [c/x0*, 'a/**', 'b/**/*.jsonl', z/*]")),
    "a glob over sidecars": ("a.jsonl config.json .b.jsonl", one("data_files: '*'")),
    "named splits": (
        "a.jsonl b.jsonl",
        one("data_files: [{split: train, path: b.jsonl}, {split: x, path: [a.jsonl]}]"),
    ),
    "a folder": ("en/train.jsonl en/test.jsonl fr/train.jsonl", one("data_dir: en")),
    "a folder named as a split": ("test/a.jsonl train/a.jsonl", one("data_dir: test")),
    "a field": ("", one("data_files: a.json, field: data") | {"a.json": b'{"v": 1, "data": [{"text": "a"}]}'}),
    "by document": ("", one("data_files: a.txt, sample_by: document") | {"a.txt": b"one\ntwo"}),
    "by paragraph": ("", one("data_files: a.txt, sample_by: paragraph") | {"a.txt": b"one\ntwo\n\nthree"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_subset_and_split_has_the_rows_that_datasets_finds(work, hub, layout):
    names, others = LAYOUTS[layout]
    hub |= {name: content(name) for name in names.split()} | others
    for name, body in hub.items():
        (work.folder / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (work.folder / "d" / name).write_bytes(body)
    for subset in [None, "fr"] if b"config_name: fr" in b"".join(others.values()) else [None]:
        theirs = datasets.load_dataset(str(work.folder / "d"), subset)
        for split, rows in theirs.items():
            assert ours(work, subset=subset, split=str(split)) == list(rows["text"]), split
        if "train" not in theirs:
            assert "there is no split `train`" in ours(work, subset=subset)


@pytest.mark.parametrize(
    ("names", "others"),
    [
        ("urls/a.txt", {"d.py": b"# a loader"}),
        (BOTH, card("configs:\n- {config_name: [")),
        ("a.jsonl", {"b.zip": b""}),
        ("metadata.jsonl", {"1.jpg": b"", "2.jpg": b""}),
        ("a.csv", one("data_files: a.csv, names: [text]")),
        ("a.jsonl", one("data_files: [a.jsonl, gone.jsonl]")),
    ],
)
def test_where_we_cannot_tell_we_refuse(work, hub, names, others):
    hub |= {name: content(name) for name in names.split()} | others
    assert "cannot tell which files" in ours(work)


def python(code, **environment):
    arguments = [sys.executable, "-c", f"from huggingface_hub import *; {code}"]
    return subprocess.run(arguments, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def test_a_cache_that_python_filled_serves_offline(work, hub, monkeypatch):
    hub["data/a.jsonl"] = content("a")
    python("snapshot_download('o/d', repo_type='dataset')")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert ours(work) == ["a"]


def test_a_cache_that_we_filled_serves_python_offline(work, hub):
    hub["data/a.jsonl"] = content("a")
    ours(work)
    code = "scan_cache_dir(); print(open(hf_hub_download('o/d', 'data/a.jsonl', repo_type='dataset')).read())"
    assert json.loads(python(code, HF_HUB_OFFLINE="1")) == {"text": "a"}
