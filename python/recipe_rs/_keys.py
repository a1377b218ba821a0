"""Turns a call's arguments into a recipe's keys. What is no JSON gets a name, under which it is handed over."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recipe_rs import _inputs, _native, _transformers
from recipe_rs._cache import cache_folder
from recipe_rs._errors import RecipeError
from recipe_rs._functions import Definition, define
from recipe_rs._json import to_json


class Keys:
    """It holds temporary files until it is closed."""

    def __init__(self, has_file: bool = False, limit: int | None = None, is_trial: bool = False) -> None:
        self.has_file, self.limit, self.is_trial = has_file, limit, is_trial
        self.keys: dict[str, Any] = {}
        self.definitions: list[Definition] = []
        #: For a name such as `<DataFrame>`, the file or folder that it means.
        self.stand_ins: dict[str, str] = {}
        self.tokenizer_object: Any = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()

    def json(self) -> str:
        try:
            return to_json(self.keys)
        except (TypeError, ValueError) as error:
            raise RecipeError(f"an argument cannot stand in a recipe: {error}") from None

    def set(self, key: str, value: Any) -> None:
        if key == "input":
            self.set_input(value)
        elif key in ("tokenizer", "output") and value is not None:
            # Only the keys that are given change.
            inner = dict(value) if isinstance(value, Mapping) else {"path": value}
            if key == "tokenizer" and _inputs.is_a(inner.get("path"), "recipe_rs", "Tokenizer"):
                self.set(key, inner.pop("path")._keys)
            if "path" in inner:
                inner["path"] = self.tokenizer(inner["path"]) if key == "tokenizer" else self.path(inner["path"])
            self.keys |= {f"{key}.{name}": each for name, each in inner.items()}
        elif key == "plugins" and value is not None:
            self.keys[key] = [self.path(each) for each in (value if isinstance(value, list | tuple) else [value])]
        else:
            self.keys[key] = self.with_names(key, value)

    def set_input(self, value: Any) -> None:
        if _inputs.is_list_of_inputs(value):
            self.keys["input"] = [self.input(each) for each in value]
        elif _inputs.is_long_form(value):
            self.keys["input"] = self.input(value)
        else:
            # The file's own `fields` and the like go on applying.
            self.keys["input.path"] = self.input(value)["path"]

    def input(self, value: Any) -> dict[str, Any]:
        keys = dict(value) if _inputs.is_long_form(value) else {"path": value}
        if "path" not in keys:
            raise RecipeError("a dict for `input` needs a `path`\n  help: for data, pass a list of records or a frame")
        data = keys["path"]
        if keys.get("image_root"):
            keys["image_root"] = self.path(keys["image_root"])
        if _inputs.is_path(data):
            keys["path"] = self.path(data)
        elif self.is_trial and hasattr(data, "__next__"):
            help = "pass `list(records)`, or an object that can be iterated again"
            raise RecipeError(f"an iterator would be used up here, and a run would miss those records\n  help: {help}")
        else:
            keys["path"], stem = self.stand_in(data)
            limits = [limit for limit in (self.limit, keys.get("limit")) if isinstance(limit, int)]
            self.stand_ins[keys["path"]] = str(_inputs.write(data, keys["path"], stem, min(limits, default=None)))
        return {key: self.with_names(key, each) for key, each in keys.items()}

    def tokenizer(self, value: Any) -> str:
        if _inputs.is_path(value):
            return self.path(value) if os.path.exists(value) else os.fspath(value)
        name, folder = self.stand_in(value)
        _transformers.write(value, folder)
        self.stand_ins[name], self.tokenizer_object = str(folder), value
        return name

    def path(self, value: Any) -> str:
        """A file's paths count from its own folder, and those of a call from the current one."""
        if not _inputs.is_path(value):
            raise RecipeError(f"{value!r:.80} is no path")
        path: str = os.fspath(value)
        return os.path.abspath(path) if self.has_file and "://" not in path else path

    def stand_in(self, value: Any) -> tuple[str, Path]:
        # Not under /tmp, which may be held in memory.
        self._scratch = self._scratch or tempfile.TemporaryDirectory(dir=cache_folder("scratch"))
        name, number = f"<{type(value).__name__}>", len(self.stand_ins)
        if name in self.stand_ins:
            name = f"<{type(value).__name__} {number + 1}>"
        return name, Path(self._scratch.name, str(number))

    def with_names(self, key: str, value: Any) -> Any:
        if key == "steps" and value is not None:
            return [self.name(each, "step") for each in (value if isinstance(value, list | tuple) else [value])]
        return self.name(value, "processor") if key == "processor" else value

    def name(self, value: Any, kind: str) -> Any:
        if value is None or isinstance(value, str | Mapping):
            return value
        if kind == "step" and not callable(value):
            raise RecipeError(f"a step is a name, a dict or a function, and {value!r:.80} is none")
        for known in self.definitions:
            if known.target is value:
                return known.name
        definition = define(value, kind)
        taken = {*_native.built_in_names(), *(known.name for known in self.definitions)}
        name, number = definition.name, 1
        while name in taken:
            number += 1
            name = f"{definition.name}_{number}"
        self.definitions.append(definition._replace(name=name))
        return name

    def choose_cache(self, file: str | None) -> bool:
        """Returns whether the output has no folder of its own."""
        own = json.loads(_native.settings(file)) if file else {}
        output = own.get("output") if isinstance(own, dict) else None
        is_named = "path" in output if isinstance(output, dict) else output is not None
        if "output.path" in self.keys or is_named and "output" not in self.keys:
            return False
        self.keys["output.path"] = "in the cache"
        return True
