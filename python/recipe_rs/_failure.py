"""Carries an exception out of a worker, with its traceback."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from contextlib import suppress
from types import TracebackType
from typing import NamedTuple


class Failure(NamedTuple):
    #: The exception's own line, and then with the traceback.
    summary: str
    text: str
    #: The file, line and function of each frame of the user's.
    frames: list[tuple[str, int, str]]
    #: In hexadecimal; empty if it cannot be pickled.
    pickled: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if os.path.dirname(frame.filename) != os.path.dirname(__file__)]
        summary = "".join(traceback.format_exception_only(error)).strip()
        text = f"{summary}\n{''.join(traceback.format_list(theirs))}".strip()
        pickled = ""
        with suppress(Exception):
            pickled = pickle.dumps(error).hex()
        return cls(summary, text, [(frame.filename, frame.lineno or 0, frame.name) for frame in theirs], pickled)

    def exception(self) -> BaseException:
        error: BaseException = RuntimeError(self.summary)
        # Not every exception can be built again from its arguments.
        with suppress(Exception):
            error = pickle.loads(bytes.fromhex(self.pickled))
        inner = None
        for file, line, function in reversed(self.frames):
            # A traceback needs real frames. These have the names and lines of the worker's, but no variables.
            code = compile("frame()", file, "eval").replace(co_name=function, co_firstlineno=line)
            inner = TracebackType(inner, eval(code, {"frame": sys._getframe}), -1, line)
        return error.with_traceback(inner)
