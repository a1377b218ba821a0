"""Runs a recipe, or tries it."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from recipe_rs import _native
from recipe_rs._cache import cache_folder
from recipe_rs._errors import OutputExistsError
from recipe_rs._functions import defined_in
from recipe_rs._keys import Keys
from recipe_rs._output import Output
from recipe_rs._results import Check, Preview, Stats

if TYPE_CHECKING:
    from recipe_rs._workers import Workers

File = str | os.PathLike[str] | None

# A bar that would be gone at once is not worth its import.
SECONDS_BEFORE_BAR = 0.5
SECONDS_TO_STOP = 0.7


class Ready(NamedTuple):
    job: _native.Job
    workers: Workers
    is_in_cache: bool
    tokenizer_object: Any

    def wait_for(self, work: Callable[[], str], progress: bool | None = False) -> Any:
        """The engine works on a thread of its own, so that this one can draw the bar and hear of Ctrl-C."""
        outcomes: list[str | BaseException] = []
        is_done, started, bar = threading.Event(), time.monotonic(), None

        def in_background() -> None:
            try:
                outcomes.append(work())
            except BaseException as error:
                outcomes.append(error)
            is_done.set()

        try:
            threading.Thread(target=in_background, daemon=True).start()
            while not is_done.wait(0.1):
                if progress is not False and time.monotonic() > started + SECONDS_BEFORE_BAR:
                    bar = drawn(bar, *self.job.progress(), progress)
        except BaseException:
            self.job.cancel()
            self.workers.stop()
            # A download or a sort may take longer to notice. It then ends in the background, and a rerun waits for it.
            is_done.wait(SECONDS_TO_STOP)
            raise
        finally:
            if bar is not None:
                bar.close()
        if isinstance(outcomes[0], BaseException):
            raise outcomes.pop()  # type: ignore[misc]
        return json.loads(outcomes[0])


def drawn(bar: Any, activity: str, done: int, total: int, is_forced: bool | None) -> Any:
    from tqdm.auto import tqdm

    if bar is None:
        bar = tqdm(unit="B", unit_scale=True, leave=False, disable=False if is_forced else None)
    if not bar.disable:
        if bar.desc != activity:
            bar.reset()
        bar.total = total or None
        bar.set_description_str(activity, refresh=False)
        bar.n = done
        bar.refresh()
    return bar


@contextmanager
def ready(
    recipe: File, arguments: dict[str, Any], processes: int, limit: int | None, is_trial: bool = True
) -> Iterator[Ready]:
    from recipe_rs._workers import Workers

    file = None if recipe is None else os.fspath(recipe)
    if limit is not None:
        arguments["input.limit"] = limit
    with ExitStack() as stack:
        keys = stack.enter_context(closing(Keys(file is not None, limit, is_trial)))
        for key, value in arguments.items():
            keys.set(key, value)
        is_in_cache = keys.choose_cache(file)
        job = _native.Job(file, keys.json(), keys.stand_ins)
        definitions = keys.definitions + [each for script in job.scripts() for each in defined_in(script)]
        yield Ready(job, stack.enter_context(Workers(definitions, processes)), is_in_cache, keys.tokenizer_object)


def run(
    recipe: File = None,
    /,
    *,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    limit: int | None = None,
    **keys: Any,
) -> Output:
    """Runs a recipe, resumes it, or reuses its output if that is current.

    Args:
        recipe: A YAML file. Without one, the keys are the whole recipe.
        overwrite: Replace an output of other keys or other data, once the new one is whole.
        threads: One for each core by default, and as many processes for Python's steps.
        progress: Whether to show a bar; by default, in a terminal or a notebook.
        limit: Read only so many records of each input.
        keys: Any key of a recipe. `input` also takes a pandas or Polars frame, an Arrow table, a `datasets.Dataset`
            or an iterable of dicts; `tokenizer` a transformers tokenizer; `steps` functions; and `processor` a class
            or an instance. Without `output`, a folder in the cache is used.

    Raises:
        RecipeError, DataError, FunctionError, OutputExistsError: Or their base `Error`, for any other failure.
    """
    threads = threads or _native.cores()
    with ready(recipe, keys, threads, limit, is_trial=False) as call:
        job, functions = call.job, call.workers.native
        threads = 1 if call.workers.has_state else threads
        if call.is_in_cache:
            # A function that has no fingerprint may be any function, and must not replace another's output.
            fingerprints = [each or os.urandom(16).hex() for each in call.workers.fingerprints]
            job.write_under(str(cache_folder("outputs")), " ".join(fingerprints))
        try:
            result = call.wait_for(lambda: job.run(functions, threads, overwrite), progress)
        except OutputExistsError:
            if not call.is_in_cache:
                raise
            result = call.wait_for(lambda: job.run(functions, threads, True), progress)
    out = Output(result["folder"], was_reused=result["was_up_to_date"], loading_lines=result["loading_lines"])
    out._processor = call.tokenizer_object
    return out


def preview(recipe: File = None, /, *, limit: int | None = None, dropped: bool = False, **keys: Any) -> Preview:
    """Shows the first 3 records as the model would see them, and writes nothing. It takes the keys of `run`.

    With `dropped`, it tries 1,000 and shows a few for each reason why some are left out.
    """
    limit = limit or (1000 if dropped else 3)
    with ready(recipe, keys, 0, limit) as call:
        return Preview(call.wait_for(lambda: call.job.preview(call.workers.native, limit, dropped)))


def check(recipe: File = None, /, *, limit: int = 1000, **keys: Any) -> Check:
    """Tries a recipe on its first records, raises what a run would, and writes nothing. It takes the keys of `run`."""
    with ready(recipe, keys, 0, limit) as call:
        return Check(call.wait_for(lambda: call.job.check(call.workers.native, limit)))


def stats(
    recipe: File = None,
    /,
    *,
    threads: int | None = None,
    progress: bool | None = None,
    limit: int | None = None,
    **keys: Any,
) -> Stats:
    """Measures each input's lengths, and what each usual `max_length` would lose. It takes the keys of `run`."""
    threads = threads or _native.cores()
    with ready(recipe, keys, threads, limit) as call:
        return Stats(call.wait_for(lambda: call.job.stats(call.workers.native, threads), progress))
