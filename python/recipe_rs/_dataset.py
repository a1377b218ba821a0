"""An output's split as a `datasets.Dataset` that is mapped from Arrow files."""

from __future__ import annotations

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
import pyarrow
from datasets.table import MemoryMappedTable, concat_tables

from recipe_rs import _native
from recipe_rs._cache import cache_folder
from recipe_rs._errors import Error

# A row group holds about a megabyte.
FEWEST_GROUPS_IN_FILE = 8


def load(folder: Path, manifest: dict[str, Any], split: str) -> datasets.Dataset:
    names = manifest["splits"][split]["shards"]
    hashes = {file["path"]: file["hash"] for file in manifest["files"]}
    # `datasets` keys its caches on this, so it follows the content.
    content = hashlib.sha256(" ".join(hashes[name] for name in names).encode()).hexdigest()[:32]
    files = [folder / name for name in names]
    if manifest["format"].startswith("jsonl"):
        arguments = {"files": tuple(map(str, files)), "content": content}
        return datasets.Dataset.from_generator(lines_of, gen_kwargs=arguments, cache_dir=str(cache_folder("jsonl")))
    if manifest["format"] == "parquet":
        files = as_arrow(files, cache_folder("arrow") / content)
    elif manifest["format"] != "arrow":
        raise Error(
            f"{manifest['format']} files are for their own trainer\n  help: for a data set, write parquet or arrow"
        )
    table = concat_tables([MemoryMappedTable.from_file(str(file)) for file in files])
    return datasets.Dataset(table, split=datasets.NamedSplit(split), fingerprint=content)


def lines_of(files: tuple[str, ...], content: str) -> Iterator[Any]:
    """`load_dataset` would take text such as "2026-03-01" for a date."""
    for file in files:
        with io.BufferedReader(pyarrow.input_stream(file)) as lines:
            yield from map(json.loads, lines)


def as_arrow(shards: list[Path], copy: Path) -> list[Path]:
    from pyarrow.parquet import ParquetFile

    def convert(target: Path, shard: Path, groups: range) -> None:
        with ParquetFile(shard) as source, pyarrow.ipc.new_stream(str(target), source.schema_arrow) as writer:
            for group in groups:
                writer.write_table(source.read_row_group(group, use_threads=False))
        with target.open("rb") as written:
            os.fsync(written)

    if not copy.exists():
        counts = [ParquetFile(shard).num_row_groups for shard in shards]
        size = max(FEWEST_GROUPS_IN_FILE, sum(counts) // (4 * _native.cores()))
        pieces = [
            (shard, range(first, min(first + size, count)))
            for shard, count in zip(shards, counts, strict=True)
            for first in range(0, count, size)
        ]
        with tempfile.TemporaryDirectory(dir=copy.parent) as scratch, ThreadPoolExecutor(_native.cores()) as pool:
            draft = Path(scratch, "draft")
            draft.mkdir()
            for task in [pool.submit(convert, draft / f"{at:06}.arrow", *piece) for at, piece in enumerate(pieces)]:
                task.result()
            # Another rank may have made the same copy meanwhile.
            with suppress(OSError):
                draft.rename(copy)
    return sorted(file for file in copy.iterdir() if file.stem.isdigit())
