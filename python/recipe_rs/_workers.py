"""The processes that run the user's functions during one call of the engine.

They are forked, so they have all that a notebook has defined and loaded, with no pickling and no second copy.
"""

from __future__ import annotations

import gc
import inspect
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from recipe_rs import _native
from recipe_rs._errors import Error
from recipe_rs._failure import Failure
from recipe_rs._fingerprint import examine
from recipe_rs._functions import Definition
from recipe_rs._server import Server

JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


def options_schema(definition: Definition) -> dict[str, Any]:
    """For `recipe list` and the schema: the arguments beside the record, with the types of their defaults."""
    properties: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        for each in list(inspect.signature(definition.target).parameters.values())[
            definition.settings.kind == "step" :
        ]:
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                properties[each.name] = (
                    {"type": JSON_TYPES[type(each.default)]} if type(each.default) in JSON_TYPES else {}
                )
    return {"type": "object", "properties": properties}


def can_fork() -> bool:
    """CUDA does not survive a fork, nor do some of the system's libraries on macOS."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch is not None and torch.cuda.is_initialized())


class Workers:
    def __init__(self, definitions: list[Definition], processes: int) -> None:
        """With no processes, one thread of this one serves."""
        self.native, self.definitions, self.processes = _native.Functions(), definitions, processes
        self.children: list[int] = []
        findings = [examine(each.target, each.settings.version) for each in definitions]
        self.fingerprints = [found.fingerprint for found in findings]
        #: Copies of a state would go apart, so one thread must see every record, in order.
        self.has_state = any(found.has_state for found in findings)
        if self.has_state or not all(found.can_fork for found in findings):
            self.processes = 0
        for each, own_fingerprint in zip(definitions, self.fingerprints, strict=True):
            described = {
                "kind": each.settings.kind,
                "name": each.name,
                "about": (each.target.__doc__ or "Written in Python").strip().split("\n")[0],
                "options": options_schema(each),
                "file": each.file,
                "batch_size": each.settings.batch_size,
                "fingerprint": own_fingerprint,
            }
            self.native.add(json.dumps(described))

    def __enter__(self) -> Workers:
        if not self.definitions:
            return self
        if self.processes == 0 or not can_fork() or any(each.settings.in_process for each in self.definitions):
            threading.Thread(target=Server(self.definitions, self.native.connect()).serve, daemon=True).start()
            return self
        # Or each child would print again what is waiting.
        sys.stdout.flush()
        sys.stderr.flush()
        try:
            for _ in range(self.processes):
                self.fork()
        except BaseException:
            self.stop()
            raise
        return self

    def fork(self) -> None:
        their_end = self.native.connect()
        if child := os.fork():
            self.children.append(child)
            os.close(their_end)
            return
        try:
            # A worker learns of its parent's end when its line closes, so no other process may hold that open.
            for descriptor in self.native.our_ends:
                os.close(descriptor)
            if signal.getsignal(signal.SIGINT) != signal.SIG_DFL:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
            # Collecting would copy the parent's pages.
            gc.freeze()
            # There is a worker on each core already, and OpenMP's threads are gone after a fork.
            os.environ["OMP_NUM_THREADS"] = "1"
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)
            Server(self.definitions, their_end).serve()
        finally:
            os._exit(0)

    def stop(self) -> None:
        self.native.hang_up()
        for child in self.children:
            os.kill(child, signal.SIGKILL)
        while self.children:
            with suppress(ChildProcessError):
                os.waitpid(self.children.pop(), 0)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stop()
        if not isinstance(error, Error):
            return
        for failure in (Failure(*json.loads(each)) for each in self.native.failures()):
            if failure.text in str(error):
                error.args = (str(error).replace(failure.text, failure.summary),)
                error.__cause__ = failure.exception()
                return
