"""Writes data that is in memory to a file, a piece at a time, for the engine to read like any other."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from recipe_rs import _native
from recipe_rs._errors import DataError, RecipeError
from recipe_rs._json import to_json

ROWS_AT_ONCE = 1000


def is_a(value: Any, package: str, *names: str) -> bool:
    """`isinstance`, without importing the package."""
    return any(kind.__module__.split(".")[0] == package and kind.__name__ in names for kind in type(value).__mro__)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_list_of_inputs(value: Any) -> bool:
    """As opposed to a list of records."""

    def is_input(item: Any) -> bool:
        if isinstance(item, Mapping):
            return "path" in item and item.keys() <= set(_native.input_keys())
        # A list of messages is a record, and any other list holds some.
        if isinstance(item, list | tuple):
            return bool(item) and all(isinstance(each, Mapping) and not {"role", "from"} & each.keys() for each in item)
        return is_path(item) or isinstance(item, Iterable) or hasattr(item, "__arrow_c_stream__") or is_polars(item)

    return isinstance(value, list | tuple) and bool(value) and all(map(is_input, value))


def has_splits(value: Any) -> bool:
    return is_a(value, "datasets", "DatasetDict", "IterableDatasetDict")


def is_long_form(value: Any) -> bool:
    """A dict of an input's keys, as opposed to a dict of data sets."""
    return isinstance(value, Mapping) and not has_splits(value)


def is_polars(value: Any) -> bool:
    return is_a(value, "polars", "DataFrame", "LazyFrame")


def write(data: Any, name: str, stem: Path, limit: int | None) -> Path:
    """Returns the file. Tables keep their types, and Python's objects go as JSON, so that no schema is inferred."""
    arrow, jsonl = stem.with_suffix(".arrow"), stem.with_suffix(".jsonl")
    if has_splits(data):
        raise RecipeError(f'the input has the splits {", ".join(data)}\n  help: pass one, as in `data["train"]`')
    if is_polars(data):
        (data.lazy() if limit is None else data.lazy().head(limit)).sink_ipc(arrow, compression="uncompressed")
        return arrow
    if is_a(data, "datasets", "Dataset") and data.format["type"] != "custom":
        tables = data.with_format("arrow").iter(ROWS_AT_ONCE)
        write_arrow(
            data.features.arrow_schema, (batch for table in tables for batch in table.to_batches()), arrow, limit
        )
        return arrow
    if is_a(data, "pandas", "DataFrame"):
        data = pandas_records(data)
    elif is_a(data, "datasets", "Dataset", "IterableDataset"):
        data = with_class_names(data)
    elif hasattr(data, "__arrow_c_stream__") and not is_a(data, "pandas", "Series"):
        import pyarrow

        reader = pyarrow.RecordBatchReader.from_stream(data)
        write_arrow(reader.schema, reader, arrow, limit)
        return arrow
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes):
        raise RecipeError(
            f"`input` takes a path, a frame, a table or an iterable of dicts, and has got a {type(data).__name__}"
        )
    with jsonl.open("wb") as file:
        for line, record in enumerate(itertools.islice(data, limit), 1):
            try:
                file.write(to_json(record).encode(errors="backslashreplace") + b"\n")
            except (TypeError, ValueError) as cause:
                error = DataError(f"{name}:{line}: {cause}\n  help: convert that value, or leave its field out")
                error.file, error.line, error.reason = name, line, "not_json"
                raise error from None
    return jsonl


def with_class_names(data: Any) -> Iterator[dict[str, Any]]:
    """As the engine reads a ClassLabel column from a file."""
    classes = {name: kind.names for name, kind in (data.features or {}).items() if is_a(kind, "datasets", "ClassLabel")}
    for record in data:
        numbered = (name for name in classes if isinstance(record.get(name), int))
        yield record | {name: classes[name][record[name]] if record[name] >= 0 else None for name in numbered}


def pandas_records(frame: Any) -> Iterator[dict[str, Any]]:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise RecipeError("the frame has two columns of one name\n  help: rename or drop one")
    for start in range(0, len(frame), ROWS_AT_ONCE):
        # Column by column, since a row would have one type for all its numbers.
        columns = [column.tolist() for _, column in frame.iloc[start : start + ROWS_AT_ONCE].items()]
        for row in zip(*columns, strict=True):
            yield dict(zip(names, row, strict=True))


def write_arrow(schema: Any, batches: Iterable[Any], path: Path, limit: int | None) -> None:
    import pyarrow.ipc

    with pyarrow.ipc.new_stream(str(path), schema) as writer:
        for batch in batches:
            # A run can be cut, and so resumed, only between batches.
            for start in range(0, batch.num_rows, ROWS_AT_ONCE):
                if limit is not None and limit <= 0:
                    return
                piece = batch.slice(start, ROWS_AT_ONCE)
                writer.write_batch(piece)
                limit = None if limit is None else limit - piece.num_rows
