"""A worker's side of its line to the engine: it calls the user's functions on what it is sent.

Each message is a line of JSON. The engine sends a request, and the worker ends it with `done` or `reject`. Before that,
it may `ask` for what a host lends, and gets `done` or `reject` in turn. `python/src/line.rs` is the other side.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Mapping
from typing import Any

from recipe_rs._errors import Drop, Malformed, Rejection
from recipe_rs._failure import Failure
from recipe_rs._functions import Definition
from recipe_rs._host import Chat, Host
from recipe_rs._json import to_json


def rejected(error: BaseException) -> str:
    if isinstance(error, Rejection):
        reject = {"verdict": error.verdict, "reason": str(error.reason), "message": str(error.message)}
        return to_json({"reject": reject | {"help": str(error.help)}})
    failure = Failure.of(error)
    return json.dumps(
        {"reject": {"verdict": "failed", "reason": "failed", "message": failure.text}, "failure": failure}
    )


def verdict(answer: Any) -> str:
    if isinstance(answer, Rejection):
        return rejected(answer)
    if isinstance(answer, Mapping):
        return encodable(to_json({"done": answer}))
    # NumPy's and PyTorch's truth values.
    truth = answer.tolist() if hasattr(answer, "tolist") else answer
    if not isinstance(truth, bool):
        raise TypeError(f"a step returns True, False or a dict, and this one has returned {answer!r:.80}")
    return '{"done":true}' if truth else '{"done":false}'


def encodable(text: str) -> str:
    """Fails for half a surrogate pair here, where the record is still known."""
    text.encode()
    if "NaN" in text or "Infinity" in text:
        # As in an input, what is no number counts as absent.
        return to_json(json.loads(text, parse_constant=lambda _: None))
    return text


def answers_to_batch(function: Any, records: list[Any], options: dict[str, Any]) -> list[Any]:
    try:
        return list(function(records, **options))
    except Rejection as rejection:
        help = (
            f"put it in the list of answers, at its record's place, as in `[True, recipe.Drop({rejection.reason!r})]`"
        )
        raise TypeError(f"it has raised {type(rejection).__name__} for a whole batch; {help}") from None


def attribute(instance: Any, name: str) -> Any:
    value = getattr(instance, name, None)
    return value() if callable(value) else value


class Server:
    def __init__(self, definitions: list[Definition], descriptor: int) -> None:
        self.definitions = definitions
        self.incoming = open(descriptor, "rb")  # noqa: SIM115  `serve` closes both.
        self.outgoing = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        self.processors: dict[str, tuple[Any, dict[str, str]]] = {}
        self.host: Host | None = None

    def send(self, message: str) -> None:
        self.outgoing.write(message.encode() + b"\n")
        self.outgoing.flush()

    def serve(self) -> None:
        try:
            with self.incoming, self.outgoing:
                while line := self.incoming.readline():
                    request = json.loads(line)
                    try:
                        reply = getattr(self, request["call"])(self.definitions[request["function"]], request)
                    except BaseException as error:
                        reply = rejected(error)
                    # What the function has printed would be lost if the run were to end now.
                    sys.stdout.flush()
                    self.send(reply)
        except (OSError, ValueError):
            # The run has ended in the middle of a request.
            return

    def ask(self, *question: Any) -> Any:
        self.send(to_json({"ask": question}))
        answer = json.loads(self.incoming.readline())
        if reject := answer.get("reject"):
            kind = {"dropped": Drop, "rejected": Malformed}.get(reject.pop("verdict"), Rejection)
            raise kind(**reject)
        return answer["done"]

    def make_step(self, definition: Definition, request: dict[str, Any]) -> str:
        if request["options"] or inspect.isfunction(definition.target):
            inspect.signature(definition.target).bind("record", **request["options"])
        return '{"done":null}'

    def step(self, definition: Definition, request: dict[str, Any]) -> str:
        function, records, options = definition.target, request["records"], request["options"]
        is_batched, answers, verdicts = definition.settings.batch_size is not None, [], []
        if is_batched:
            answers = answers_to_batch(function, records, options)
            if len(answers) != len(records):
                raise ValueError(f"it has returned {len(answers)} answers for {len(records)} records")
        for index, record in enumerate(records):
            try:
                verdicts.append(verdict(answers[index] if is_batched else function(record, **options)))
            except Exception as error:
                verdicts.append(rejected(error))
        return f'{{"done":[{",".join(verdicts)}]}}'

    def processor(self, definition: Definition, request: dict[str, Any]) -> tuple[Any, dict[str, str]]:
        key = to_json([request["function"], request["options"]])
        if key not in self.processors:
            instance = definition.target
            if isinstance(instance, type):
                instance = instance(**request["options"])
            columns = attribute(instance, "columns")
            if not isinstance(columns, Mapping):
                raise TypeError('`columns` must be a dict from each name to its kind, as in {"input_ids": "sample"}')
            self.processors[key] = instance, {name: kind.lower() for name, kind in columns.items()}
        return self.processors[key]

    def make_processor(self, definition: Definition, request: dict[str, Any]) -> str:
        instance, columns = self.processor(definition, request)
        return to_json({"done": [list(columns.items()), list(attribute(instance, "fields") or [])]})

    def process(self, definition: Definition, request: dict[str, Any]) -> str:
        instance, columns = self.processor(definition, request)
        self.host = self.host or Host(self.ask)
        made = instance.process(request["records"][0], self.host)
        if made is None:
            raise TypeError("`process` has returned None; to leave a record out, raise `recipe.Drop`")
        rows = []
        for row in [made] if isinstance(made, Mapping) else made:
            if not isinstance(row, Mapping) or row.keys() != columns.keys():
                raise TypeError(f"a row must be a dict with the keys {list(columns)}, and this one is {row!r:.80}")
            rows.append([cell(row[name], kind) for name, kind in columns.items()])
        return encodable(to_json({"done": rows}))


def cell(value: Any, kind: str) -> Any:
    if isinstance(value, Chat):
        return {"weights": value.weights, "text": value.text}.get(kind, value.tokens)
    return value
