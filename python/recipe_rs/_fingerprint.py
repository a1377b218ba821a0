"""A hash of a function and of all that it can reach, or the admission that there is none.

The walk follows code, defaults, closures and the globals that the code names, through the user's own functions, classes
and modules. It trusts only libraries whose results depend on their arguments alone. Anything else, such as `open`, the
clock or a model, is opaque.
"""

from __future__ import annotations

import builtins
import copyreg
import dis
import functools
import hashlib
import itertools
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any, NamedTuple

PURE_MODULES = {
    *("__future__", "abc", "array", "ast", "base64", "binascii", "bisect", "builtins", "cmath", "collections"),
    *(
        "contextlib",
        "copy",
        "copyreg",
        "dataclasses",
        "decimal",
        "difflib",
        "enum",
        "fractions",
        "functools",
        "hashlib",
    ),
    *("heapq", "html", "itertools", "json", "math", "numbers", "operator", "re", "regex", "reprlib", "statistics"),
    *("string", "struct", "textwrap", "types", "typing", "unicodedata", "urllib.parse", "zlib", "recipe_rs"),
}
# These reach outside, or past the names that the code spells.
IMPURE_NAMES = {
    *("__import__", "attrgetter", "eval", "exec", "getattr", "globals", "hash", "id", "input", "methodcaller", "open"),
    *("vars", "Tokenizer", "Output", "run", "check", "preview", "stats"),
}
LOOKS_AROUND = {"__annotations__", "__subclasses__", "getcontext"}
# Their threads are gone after a fork, and whoever waits for them waits for ever.
HAVE_THREADS = {"concurrent", "duckdb", "jax", "multiprocessing", "polars", "tensorflow"}
GENERATORS = ("random", "_random", "numpy.random")
MUTATORS = {"add", "append", "discard", "extend", "pop", "remove", "setdefault", "update"}
SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__firstlineno__", "_abc_impl", "__slotnames__"}


def is_pure(module: str) -> bool:
    return module in PURE_MODULES or module.split(".")[0].lstrip("_") in PURE_MODULES


def is_users(module: str | None) -> bool:
    """A notebook's cells, a script, or a module that no installer has placed."""
    if module is None or module == "__main__" or module not in sys.modules:
        return True
    file = vars(sys.modules[module]).get("__file__")
    if file is None or module.split(".")[0] == "recipe_rs":
        return False
    return not file.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" + os.sep not in file


class Findings(NamedTuple):
    #: None if it reaches something opaque, and has no `version` that vouches for that.
    fingerprint: str | None
    can_fork: bool
    #: What it does to one record depends on those before, as with a random generator or a set of what it has seen.
    has_state: bool


def changes_outer_variable(function: types.FunctionType) -> bool:
    own = function.__code__
    outer = function.__globals__ | dict(zip(own.co_freevars, map(content, function.__closure__ or ()), strict=True))
    for this, following in itertools.pairwise(dis.get_instructions(own)):
        is_outer = this.opname.endswith("_GLOBAL") or this.opname.endswith("_DEREF") and this.argval in own.co_freevars
        if is_outer and this.opname.startswith("STORE"):
            return True
        is_collection = is_outer and isinstance(outer.get(this.argval), MutableSet | MutableSequence | MutableMapping)
        if is_collection and following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in MUTATORS:
            return True
    return False


def content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return "unset"


class Walk:
    def __init__(self) -> None:
        self.is_opaque = self.has_state = False
        #: The modules of what is opaque.
        self.libraries: set[str] = set()
        # Each object is held, so that no other can get its id.
        self.known: dict[int, tuple[bytes, Any]] = {}
        self.attributes: set[str] = set()
        self.modules: list[types.ModuleType] = []

    def digest(self, value: Any) -> bytes:
        if type(value) in SCALARS:
            return repr(value).encode()
        if id(value) not in self.known:
            self.known[id(value)] = (b"itself", value)
            hasher = hashlib.blake2b(type(value).__qualname__.encode(), digest_size=16)
            for part in self.parts(value):
                digest = self.digest(part)
                hasher.update(b"%d:%b" % (len(digest), digest))
            self.known[id(value)] = (hasher.digest(), value)
        return self.known[id(value)][0]

    def opaque(self, module: str, name: str = "") -> list[Any]:
        self.is_opaque = True
        self.libraries.add(module)
        return [module, name]

    def parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple, bytearray):
            return value  # type: ignore[no-any-return]
        if kind in (set, frozenset):
            return sorted(map(self.digest, value))
        if kind in (dict, types.MappingProxyType):
            return (part for item in value.items() for part in item)
        if kind is types.CodeType:
            names = [value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount]
            return [value.co_code, getattr(value, "co_exceptiontable", None), value.co_consts, value.co_flags, *names]
        if isinstance(value, types.ModuleType):
            return self.module(value)
        if kind is types.FunctionType:
            return self.function(value)
        if isinstance(value, type):
            if not is_users(value.__module__):
                return self.from_library(value.__module__, value.__qualname__)
            members = {name: member for name, member in vars(value).items() if name not in BOOKKEEPING}
            return [value.__qualname__, kind, value.__bases__, members]
        if kind is types.MethodType:
            return [value.__func__, value.__self__]
        if kind in (types.BuiltinFunctionType, types.MethodWrapperType):
            owner = value.__self__
            is_method = owner is not None and not isinstance(owner, types.ModuleType)
            return [value.__name__, owner] if is_method else self.from_library(value.__module__ or "", value.__name__)
        if kind is property:
            return [value.fget, value.fset]
        if kind is functools.cached_property:
            return [value.func]
        if kind in (staticmethod, classmethod, functools._lru_cache_wrapper):
            return [value.__wrapped__]
        if hasattr(kind, "__get__") and hasattr(value, "__objclass__"):
            return [value.__objclass__, value.__name__]
        return self.instance(value)

    def from_library(self, module: str, name: str) -> list[Any]:
        # Sleeping changes no result.
        is_trusted = is_pure(module) and name not in IMPURE_NAMES or (module, name) == ("time", "sleep")
        return [module, name, self.version_of(module)] if is_trusted else self.opaque(module, name)

    def version_of(self, module: str) -> Any:
        package = sys.modules.get(module.split(".")[0])
        return vars(package).get("__version__") if package else None

    def module(self, module: types.ModuleType) -> list[Any]:
        name = module.__name__
        if is_users(name) or name in ("time", "builtins", "operator", "recipe_rs"):
            self.modules.append(module)
            # A plugin's module is named after its path, which may differ between machines.
            return []
        return self.from_library(name, "")

    def function(self, function: types.FunctionType) -> Iterator[Any]:
        yield from map(content, function.__closure__ or ())
        module = function.__globals__.get("__name__")
        if not is_users(module):
            yield from self.from_library(str(module), function.__qualname__)
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, function.__dict__)
        self.has_state |= changes_outer_variable(function)
        codes = [function.__code__]
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            self.attributes.update(code.co_names)
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                    yield function.__globals__.get(name, vars(builtins).get(name))
                elif instruction.opname == "IMPORT_NAME":
                    # What it would bring in may not be loaded yet.
                    yield from self.from_library(name, "") if name != "time" else [__import__("time")]

    def instance(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind.__module__ == "numpy" and hasattr(value, "dtype") and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.blake2b(value.tobytes()).digest()]
        if not is_users(kind.__module__) and (not is_pure(kind.__module__) or kind.__name__ in IMPURE_NAMES):
            return self.opaque(kind.__module__)
        # As pickle would take it apart. That leaves out what a class keeps from it, so its attributes count too.
        try:
            reducer = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return self.opaque(kind.__module__)
        if isinstance(reduced, str):
            return [kind, reduced]
        state = getattr(value, "__dict__", None) if is_users(kind.__module__) else None
        return [kind, state, *reduced[:3], *(list(items or ()) for items in reduced[3:5])]

    def module_members(self) -> bytes:
        """Any attribute that some code names may be read off any module that was met."""
        digests: dict[tuple[int, str], bytes] = {}
        while True:
            members = [(place, name) for place, module in enumerate(self.modules) for name in sorted(vars(module))]
            wanted = [member for member in members if member[1] in self.attributes and member not in digests]
            if not wanted:
                return self.digest(digests)
            for place, name in wanted:
                digests[place, name] = self.digest(vars(self.modules[place])[name])


def examine(target: Any, version: str | None) -> Findings:
    walk = Walk()
    try:
        parts = [walk.digest(target), walk.module_members(), sys.version_info[:2], version]
    except RecursionError:
        return Findings(None, True, walk.has_state)
    packages = {library.split(".")[0] for library in walk.libraries}
    draws = any(library.startswith(GENERATORS) for library in walk.libraries)
    has_state = walk.has_state or draws or "random" in walk.attributes and bool(packages & {"numpy", "torch"})
    is_opaque = walk.is_opaque or has_state or bool(walk.attributes & LOOKS_AROUND)
    fingerprint = None if is_opaque and version is None else Walk().digest(parts).hex()
    return Findings(fingerprint, not packages & HAVE_THREADS, has_state)
