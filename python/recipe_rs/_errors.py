"""What is raised to the caller, and what a step or a processor can raise."""

from __future__ import annotations


class Error(Exception):
    """A run has failed. The message says why, and what to do."""


class RecipeError(Error, ValueError):
    """A key, an option or a file that the recipe names is wrong."""


class OutputExistsError(Error, FileExistsError):
    """The output folder holds something else."""


class _AtRecord(Error):
    #: The record's file, or a name such as `<DataFrame>`.
    file: str = ""
    #: Its line or row, counted from 1.
    line: int = 0
    #: What such records are counted as, such as `missing_field`.
    reason: str = ""


class DataError(_AtRecord, ValueError):
    """A record is malformed. `file`, `line` and `reason` say which, and how."""


class FunctionError(_AtRecord):
    """A step or a processor has failed on the record at `file` and `line`. `__cause__` is what it raised."""


class Rejection(Exception):
    """Raised in a step or a processor, it leaves the record out, which is counted under `reason`."""

    verdict = "failed"

    def __init__(self, reason: str, message: str = "", help: str = "") -> None:
        super().__init__(reason, message, help)
        self.reason, self.message, self.help = reason, message, help

    def __str__(self) -> str:
        return self.message or self.reason


class Drop(Rejection):
    """The record is well formed but unwanted, and the run goes on: `raise recipe.Drop("wrong_answer")`."""

    verdict = "dropped"


class Malformed(Rejection):
    """The record is broken, and the run stops unless it has `on_error="skip"`."""

    verdict = "rejected"


_KINDS: dict[str, type[Error]] = {
    "Recipe": RecipeError,
    "OutputExists": OutputExistsError,
    "Data": DataError,
    "Function": FunctionError,
}
# The engine words its advice for the command.
_IN_PYTHON = {
    "add --overwrite": "pass `overwrite=True`",
    "with --overwrite": "with `overwrite=True`",
    "add `on_error: skip`": 'pass `on_error="skip"`',
    "set on the command line": "given as an argument",
    "`recipe preview`": "`recipe.preview`",
}


def from_engine(kind: str, message: str, place: tuple[str, int, str] | None) -> Error:
    for theirs, ours in _IN_PYTHON.items():
        message = message.replace(theirs, ours)
    error = _KINDS.get(kind, Error)(message)
    if isinstance(error, _AtRecord) and place:
        error.file, error.line, error.reason = place
    return error
