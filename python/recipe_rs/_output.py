"""A finished output, and what a trainer needs to take it."""

from __future__ import annotations

import fcntl
import hashlib
import html
import json
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from recipe_rs import _native
from recipe_rs._cache import cache_folder
from recipe_rs._collate import Collator, with_loss_weights
from recipe_rs._errors import Error

if TYPE_CHECKING:
    import datasets

Trainer = TypeVar("Trainer", bound=type)


class Output:
    """What `run` and `open` return. In a notebook it draws its report."""

    def __init__(self, folder: str | os.PathLike[str], *, was_reused: bool = True, loading_lines: str = "") -> None:
        #: Its folder, or its address in a bucket.
        self.place = os.fspath(folder) if _native.is_in_bucket(os.fspath(folder)) else str(Path(folder).absolute())
        #: All that manifest.json says.
        self.manifest: dict[str, Any] = json.loads(_native.manifest(self.place))
        #: Whether it was there already, so that nothing was run.
        self.was_reused = was_reused
        #: What the command prints at the end of a run, such as the settings for verl or Megatron.
        self.loading_lines = loading_lines
        self._processor: Any = None

    @property
    def path(self) -> Path:
        """Its folder on disk. An output in a bucket is copied to the cache for that, once."""
        if not _native.is_in_bucket(self.place):
            return Path(self.place)
        copy = cache_folder("fetched") / hashlib.sha256(json.dumps(self.manifest).encode()).hexdigest()[:32]
        with copy.with_suffix(".lock").open("w") as lock:
            # The ranks of a trainer all come here at once.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (copy / "manifest.json").exists():
                _native.fetch(json.dumps(self.manifest), self.place, str(copy))
        return copy

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return _native.summary(json.dumps(self.manifest), self.place)

    def _repr_html_(self) -> str:
        self._check_is_unchanged()
        page = html.escape(_native.report(self.place))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:36rem;border:0"></iframe>'

    def _check_is_unchanged(self) -> None:
        if json.loads(_native.manifest(self.place))["files"] != self.manifest["files"]:
            raise Error(f"a later run has replaced {self.place}\n  help: use what that run returned, or `recipe.open`")

    @property
    def records(self) -> dict[str, Any]:
        """How many were `read`, `kept`, `dropped` and `rejected`, with the `reasons`."""
        return dict(self.manifest["records"])

    @property
    def splits(self) -> list[str]:
        return list(self.manifest["splits"])

    @property
    def columns(self) -> list[str]:
        return list(self.manifest["columns"])

    def dataset(self, split: str = "train") -> datasets.Dataset:
        """A split's rows, mapped from disk. Formats other than Arrow are copied to the cache for that, once."""
        from recipe_rs._dataset import load

        if split not in self.splits:
            raise KeyError(f"there is no split {split!r}; the choices are: {', '.join(self.splits)}")
        self._check_is_unchanged()
        return load(self.path, self.manifest, split)

    def _own_columns(self) -> list[str]:
        """Less those of `output.keep`."""
        keep = self.manifest["recipe"]["output"].get("keep", [])
        kept = {name for each in keep for name in ([each] if isinstance(each, str) else each)}
        return [name for name in self.columns if name not in kept]

    def _has_labelled_ids(self) -> bool:
        return {"input_ids", "labels"} <= set(self._own_columns())

    @property
    def trainer_args(self) -> dict[str, Any]:
        """The settings that keep a trainer from cutting, repacking or dropping parts of the rows.

        They are for TRL's SFTConfig, RewardConfig, DPOConfig, KTOConfig or GRPOConfig, as the rows are. For an encoder's
        rows, and for the targets `classic` and `ids`, they are for transformers' TrainingArguments.
        """
        import torch

        if lines := self.manifest.get("before_training"):
            warnings.warn(f"this output trains rightly only after these lines:\n{lines}", stacklevel=2)
        arguments: dict[str, Any] = {"remove_unused_columns": False} if self._has_labelled_ids() else {}
        processor = self.manifest["recipe"].get("processor") or {}
        is_causal = self.manifest.get("is_causal", not {"seq2seq", "mlm", "token_classification"} & processor.keys())
        if self.manifest["target"] != "trl" or self._has_labelled_ids() and not is_causal:
            return arguments
        if self._has_labelled_ids():
            arguments |= {"packing": False, "dataset_kwargs": {"skip_prepare_dataset": True}}
        if "ppo" not in processor and "query" not in self._own_columns():
            arguments["max_length"] = None
        # TRL asks for bf16 unless it is told otherwise, and then refuses to run on a CPU.
        return arguments if torch.accelerator.is_available() else arguments | {"bf16": False}

    def processor(self, given: Any = None) -> Any:
        """For an output with images, the model's processor or the `given` one, with the run's range of pixels."""
        from recipe_rs._images import load_processor

        if "images" not in self.manifest:
            raise Error("this output has no images, and needs the model's tokenizer alone")
        return load_processor(self.manifest, given or self._processor)

    def collator(self, processor: Any = None) -> Collator | None:
        """Makes batches of rows with ids and labels, and adds the pixels of any images by the model's `processor`.

        For pairs and prompts it is None, which leaves a trainer its own.
        """
        if not self._has_labelled_ids():
            return None
        columns, pad_token_id = self._own_columns(), self.manifest.get("pad_token_id") or 0
        if "images" not in self.manifest:
            return Collator(columns, pad_token_id)
        from recipe_rs._images import ImageCollator

        return ImageCollator(columns, pad_token_id, self.manifest["images"], self.processor(processor))

    def trainer_class(self, base: Trainer) -> Trainer:
        """`base`, such as SFTTrainer, or for rows with loss weights a subclass whose loss applies them."""
        return with_loss_weights(base) if "loss_weights" in self._own_columns() else base


def open(folder: str | os.PathLike[str]) -> Output:
    """An output that a run has written, from Python or by the command."""
    return Output(folder)
