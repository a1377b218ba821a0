"""Python's values as JSON, which is how they reach the engine."""

from __future__ import annotations

import binascii
import datetime
import io
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def _data_url(content: bytes) -> str:
    return "data:application/octet-stream;base64," + binascii.b2a_base64(content, newline=False).decode()


def _plain(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.timedelta) or type(value).__name__ in ("Decimal", "UUID", "Period", "Interval"):
        return str(value)
    # NumPy's and PyTorch's arrays and numbers.
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return _data_url(value)
    if type(value).__module__.startswith("PIL.") and hasattr(value, "getexif"):
        saved = io.BytesIO()
        # PNG lacks some modes, such as CMYK.
        value.convert(value.mode if value.mode in ("1", "L", "LA", "P", "RGBA") else "RGB").save(
            saved, "PNG", exif=value.getexif()
        )
        return _data_url(saved.getvalue())
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
