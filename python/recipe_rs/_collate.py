"""Rows to batches, and the loss that applies their weights."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from recipe_rs._errors import Error

if TYPE_CHECKING:
    import torch

Trainer = TypeVar("Trainer", bound=type)

IGNORED = -100
PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "labels", "position_ids", "loss_weights")


class Collator:
    """Pads rows on the right or, if they are packed, joins them in one. Columns that no model takes are left out."""

    def __init__(self, columns: Sequence[str], pad_token_id: int) -> None:
        self.columns = [name for name in PER_TOKEN if name in columns]
        self.fillers = {"input_ids": pad_token_id, "labels": IGNORED}

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        import numpy
        import torch

        if "loss_weights" in self.columns:
            check_weights_are_applied()
        # Flash attention finds where packed samples start only in a batch of one row.
        is_packed = "position_ids" in self.columns
        batch: dict[str, Any] = {"use_cache": False} if is_packed else {}
        for name in self.columns:
            if name not in rows[0]:
                raise Error(f"the rows have lost their `{name}`\n  help: give the trainer `**out.trainer_args`")
            cells = [torch.from_numpy(numpy.array(row[name], "f4" if name == "loss_weights" else "i8")) for row in rows]
            if is_packed:
                batch[name] = torch.cat(cells)[None]
            else:
                batch[name] = torch.nn.utils.rnn.pad_sequence(cells, True, self.fillers.get(name, 0))
        return batch


def check_weights_are_applied() -> None:
    """A stock trainer passes over `loss_weights` without a word, and only the collator is there to notice."""
    transformers = sys.modules.get("transformers.trainer")
    frame: FrameType | None = sys._getframe()
    while transformers and frame:
        caller = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
        if isinstance(caller, transformers.Trainer) and caller.compute_loss.__module__.startswith(
            ("transformers.", "trl.")
        ):
            name = type(caller).__name__
            raise Error(
                f"the rows have loss weights, which {name} would ignore\n  help: use `out.trainer_class({name})`"
            )
        frame = frame.f_back


def weighted_loss(logits: torch.Tensor, batch: Mapping[str, Any], count: Any = None) -> torch.Tensor:
    """The loss of each trained token times its weight, over their number or over `count`. For a loop of your own."""
    import torch

    labels, weights = (batch[name][:, 1:].flatten().to(logits.device) for name in ("labels", "loss_weights"))
    losses = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), labels, reduction="none")
    return (losses * weights).sum() / ((labels != IGNORED).sum() if count is None else count)


def with_loss_weights(base: Trainer) -> Trainer:
    def compute_loss(
        self: Any, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        outputs = model(**{name: value for name, value in inputs.items() if name not in ("labels", "loss_weights")})
        # The count is then over all ranks, whose gradients are averaged.
        ranks = self.accelerator.num_processes if self.args.average_tokens_across_devices else 1
        loss = weighted_loss(outputs.logits, inputs, None if num_items_in_batch is None else num_items_in_batch / ranks)
        return (loss, outputs) if return_outputs else loss

    return cast(Trainer, type(f"Weighted{base.__name__}", (base,), {"compute_loss": compute_loss}))
