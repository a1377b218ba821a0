"""The decorators that make steps and processors, and the files that hold them."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

from recipe_rs._errors import RecipeError

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

MARK = "_recipe_settings"
#: For each plugin's file, the user's own modules that it has brought in.
IMPORTED_BY: dict[str, list[str]] = {}


class Settings(NamedTuple):
    kind: str
    name: str | None = None
    batch_size: int | None = None
    version: str | None = None
    in_process: bool = False


class Definition(NamedTuple):
    name: str
    #: A step's function, or a processor's class or instance.
    target: Any
    settings: Settings
    #: The plugin that holds it.
    file: str | None = None


def _marked(target: Any, settings: Settings) -> Any:
    if target is None:
        return lambda target: _marked(target, settings)
    if not callable(target):
        raise TypeError(f"`recipe.{settings.kind}` takes its options by name, and has got {target!r}")
    # A copy, since one function may be made into two steps, and a method can have no mark.
    if isinstance(target, types.FunctionType):
        copy = types.FunctionType(target.__code__, target.__globals__, None, target.__defaults__, target.__closure__)
        copy.__kwdefaults__ = target.__kwdefaults__
        target = functools.update_wrapper(copy, target)
    elif not isinstance(target, type):
        target = functools.partial(target)
    setattr(target, MARK, settings)
    return target


@overload
def step(
    function: Function,
    *,
    name: str | None = None,
    batch_size: int | None = None,
    version: str | None = None,
    in_process: bool = False,
) -> Function: ...
@overload
def step(
    *, name: str | None = None, batch_size: int | None = None, version: str | None = None, in_process: bool = False
) -> Callable[[Function], Function]: ...
def step(
    function: Any = None,
    *,
    name: str | None = None,
    batch_size: int | None = None,
    version: str | None = None,
    in_process: bool = False,
) -> Any:
    """Makes a step of a function of a record: True keeps it as it came, False drops it, and a dict replaces it.

    It runs in a process on each core, so it must depend on the record alone. It can raise `Drop` to give a reason.

    Args:
        name: What recipes call it and its drops are counted as; by default the function's own.
        batch_size: Hand it lists of up to so many records. It then returns a list of as many answers.
        version: Vouches that what cannot be looked into, such as a model or a file, changes only when this does.
            Without it, a step that uses any such thing runs again every time.
        in_process: Run in the caller's process, on one thread, as a model on a GPU must.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError("`batch_size` must be 1 or more")
    return _marked(function, Settings("step", name, batch_size, version, in_process))


@overload
def processor(
    cls: Class, *, name: str | None = None, version: str | None = None, in_process: bool = False
) -> Class: ...
@overload
def processor(
    *, name: str | None = None, version: str | None = None, in_process: bool = False
) -> Callable[[Class], Class]: ...
def processor(cls: Any = None, *, name: str | None = None, version: str | None = None, in_process: bool = False) -> Any:
    """Makes a processor of a class with `columns` and `process`. The recipe's options go to its `__init__`.

    `columns` is a dict from each name to its kind, such as `{"input_ids": "sample"}`, or a method that returns one.
    `process(record, host)` returns a row as a dict, or returns or yields several. The arguments are those of `step`.
    """
    return _marked(cls, Settings("processor", name, None, version, in_process))


def define(target: Any, kind: str, file: str | None = None) -> Definition:
    inner = target
    while isinstance(inner, functools.partial):
        inner = inner.func
    settings: Settings = getattr(target, MARK, None) or getattr(inner, MARK, None) or Settings(kind)
    name = settings.name or getattr(inner, "__name__", type(inner).__name__).strip("<>")
    if settings.kind != kind:
        raise RecipeError(f"`{name}` is a {settings.kind}, and stands where a {kind} belongs")
    if kind == "processor" and not hasattr(inner, "process"):
        raise RecipeError(
            f"the processor `{name}` has no `process`\n  help: write a class with `columns` and `process`"
        )
    return Definition(name, target, settings, file)


def defined_in(file: str) -> list[Definition]:
    """Runs a plugin's file and its own imports, anew each time, so that an edit is seen."""
    import hashlib

    from recipe_rs._fingerprint import is_users

    path = os.path.abspath(file)
    module = types.ModuleType(f"recipe_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = path, module
    if os.path.dirname(path) not in sys.path:
        sys.path.append(os.path.dirname(path))
    for name in IMPORTED_BY.pop(path, ()):
        sys.modules.pop(name, None)
    loaded_before = set(sys.modules)
    try:
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec", dont_inherit=True)
        exec(code, vars(module))  # noqa: S102  The recipe has named it for this.
    except Exception as error:
        from recipe_rs._failure import Failure

        raise RecipeError(f"cannot load the plugin {file}: {Failure.of(error).text}") from None
    finally:
        IMPORTED_BY[path] = [name for name in sys.modules.keys() - loaded_before if is_users(name)]
    marked = {id(value): value for value in vars(module).values() if type(getattr(value, MARK, None)) is Settings}
    found = [define(value, getattr(value, MARK).kind, file) for value in marked.values() if callable(value)]
    if not found:
        raise RecipeError(f"the plugin {file} holds nothing\n  help: put `@recipe.step` or `@recipe.processor` on it")
    return found
