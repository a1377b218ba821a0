"""Files that other software has written are read as that software reads them."""

import bz2
import datetime
import decimal
import gzip
import json
import lzma

import datasets
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import command, read_jsonl
from pyarrow import feather

LINE = '{"text": "上海"}\n'.encode()
CHAT = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]


def attempt(work, name, **keys):
    recipe = work.folder / "r.yaml"
    recipe.write_text(json.dumps({"input": {"path": name, **keys}, "processor": "text", "output": "out"}))
    return command("run", recipe, "--overwrite", check=False)


def read(work, name, **keys):
    done = attempt(work, name, **keys)
    assert done.returncode == 0, done.stderr
    return read_jsonl(work.folder / "out/data/train-00000-of-00001.jsonl")


@pytest.mark.parametrize(("ending", "module"), [("xz", lzma), ("bz2", bz2), ("gz", gzip)])
def test_every_stream_of_a_packed_file_is_read_and_a_cut_one_is_refused(work, ending, module):
    file = work.folder / f"a.jsonl.{ending}"
    file.write_bytes(module.compress(LINE) * 2 + (b"" if ending == "bz2" else bytes(512)))
    assert read(work, file.name) == [{"text": "上海"}] * 2
    file.write_bytes(module.compress(LINE * 99)[:-9])
    assert "cut short" in attempt(work, file.name).stderr


def test_a_workbook_gives_its_cells(work):
    book = openpyxl.Workbook()
    for row in [["text", "score", "good", "day"], ["上\n海", 7, True, datetime.date(2026, 3, 1)], [], ["b", 0.5]]:
        book.active.append(row)
    book.save("a.xlsx")
    first, second = read(work, "a.xlsx")
    assert first == {"text": "上\n海", "score": "7", "good": "TRUE", "day": "2026-03-01"}
    assert (second["text"], second["score"]) == ("b", "0.5")
    other = book.create_sheet("more")
    other.append(["text"])
    other.append(["c"])
    book.save("a.xlsx")
    assert "`sheet" in attempt(work, "a.xlsx").stderr
    assert read(work, "a.xlsx", sheet="more") == [{"text": "c"}]


@pytest.mark.parametrize("name", ["a.parquet", "bare.parquet", "a.parquet.gzip", "a.feather"])
def test_arrow_types_come_through_unchanged(work, name):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 678901, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "large": pa.array(["a"], pa.large_string()),
            "view": pa.array(["b"], pa.string_view()),
            "coded": pa.array(["c"]).dictionary_encode(),
            "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
            "single": pa.array([0.1], pa.float32()),
            "huge": pa.array([2**64 - 1], pa.uint64()),
            "exact": [decimal.Decimal("12345678901234567890.12")],
            "bytes": [b"plain"],
            "json": pa.array(['{"a":1}'], pa.json_()),
            "messages": pa.array([[json.dumps(each) for each in CHAT]]).cast(pa.list_(pa.json_())),
            "when": [moment],
        }
    )
    if name.endswith("feather"):
        feather.write_feather(table, name)
    else:
        pq.write_table(table, name, store_schema=name != "bare.parquet")
    (row,) = read(work, name)
    assert datetime.datetime.fromisoformat(row.pop("when")) == moment
    assert row == {
        **{"large": "a", "view": "b", "coded": "c", "map": {"k": 1}, "single": 0.1, "huge": 2**64 - 1},
        **{"exact": "12345678901234567890.12", "bytes": "plain", "json": {"a": 1}, "messages": CHAT},
    }


@pytest.mark.parametrize("kind", [pa.list_view, pa.large_list_view])
def test_list_views_are_lists(work, kind):
    feather.write_feather(pa.table({"messages": pa.array([CHAT], kind(pa.array(CHAT).type))}), "a.arrow")
    assert read(work, "a.arrow") == [{"messages": CHAT}]


def test_bytes_that_are_no_text_are_refused_or_left_out(work):
    pq.write_table(pa.table({"text": ["a"], "blob": [b"\xff\x00"]}), "a.parquet")
    assert "`blob` holds bytes" in attempt(work, "a.parquet").stderr
    assert read(work, "a.parquet", fields={"blob": None}) == [{"text": "a"}]


def test_the_features_of_datasets_keep_their_meaning(work):
    features = {"messages": datasets.List(datasets.Json()), "answer": datasets.ClassLabel(names=["yes", "no"])}
    data = datasets.Dataset.from_dict({"messages": [CHAT], "answer": [0]}, features=datasets.Features(features))
    data.to_parquet("a.parquet")
    data.save_to_disk("saved")
    assert read(work, "a.parquet") == read(work, "saved") == [{"messages": CHAT, "answer": "yes"}]


@pytest.mark.parametrize("compression", ["lz4", "zstd", None])
@pytest.mark.parametrize("make", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_large_batch_reads_as_its_rows_do_in_small_ones(work, make, compression):
    numbers = range(3_001)

    def column(value, kind=None):
        return pa.array([None if number % 11 == 3 else value(number) for number in numbers], kind)

    table = pa.table(
        {
            "text": [f"{number} " + "潮" * (number % 4_000 + 500) for number in numbers],
            "large": column(str, pa.large_string()),
            "view": column(lambda number: "v" * (number % 40) * 9, pa.string_view()),
            "flag": column(lambda number: number % 3 == 0),
            "small": column(lambda number: number % 100, pa.int8()),
            "price": column(lambda number: decimal.Decimal(number) / 4),
            "kind": column(lambda number: "abc"[number % 3]).dictionary_encode(),
            "turns": column(lambda number: [{"role": "user", "on": turn == 1} for turn in range(number % 4)]),
            "pair": column(lambda number: [number, 1], pa.list_(pa.int32(), 2)),
            "tags": column(lambda number: [("n", number)], pa.map_(pa.string(), pa.int64())),
            "nothing": pa.nulls(len(numbers)),
        }
    ).slice(5)
    assert table.nbytes > 17 << 20
    for name, rows in [("large.arrow", None), ("small.arrow", 100)]:
        with make(name, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, rows)
    found = read(work, "large.arrow")
    assert [row["text"] for row in found] == table["text"].to_pylist()
    assert found == read(work, "small.arrow")
