"""Adds the pixels to a batch, and holds each image's count of tokens against the model's own processor."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recipe_rs._collate import Collator
from recipe_rs._errors import Error

if TYPE_CHECKING:
    import torch

OF_TEXT = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


def load_processor(manifest: Mapping[str, Any], given: Any) -> Any:
    settings = manifest["images"]
    if given is None:
        from transformers import AutoProcessor

        if settings["model"] is None:
            raise Error(
                "this output was made with a processor object\n  help: pass it, as in `out.collator(processor)`"
            )
        given = AutoProcessor.from_pretrained(settings["model"], revision=manifest["recipe"]["tokenizer"]["revision"])
    if settings["pixel_range"] is None:
        return given
    processor = copy.copy(given)
    processor.image_processor = copy.deepcopy(given.image_processor)
    size = processor.image_processor.size
    size["shortest_edge"], size["longest_edge"] = settings["pixel_range"]
    return processor


def run_ends(ids: Iterable[int], image_id: int) -> list[int]:
    """After how many image tokens each run of them ends."""
    runs = (len(list(run)) for id, run in itertools.groupby(ids) if id == image_id)
    return list(itertools.accumulate(runs))


class ImageCollator(Collator):
    def __init__(self, columns: Sequence[str], pad_token_id: int, settings: Mapping[str, Any], processor: Any) -> None:
        super().__init__(columns, pad_token_id)
        self.settings, self.processor = settings, processor

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = super().__call__(rows)
        if "images" not in rows[0]:
            raise Error("the rows have lost their `images`\n  help: give the trainer `**out.trainer_args`")
        is_image = batch["input_ids"] == self.settings["image_token_id"]
        if self.settings["type_ids"]:
            batch[self.settings["type_ids"]] = is_image.long()
        images = [[image.convert("RGB") for image in row["images"]] for row in rows]
        expected: list[list[int]] = []
        if shown := [own for own in images if own]:
            # A line break keeps two images' tokens apart.
            texts = ["\n".join([self.settings["placeholder"]] * len(own)) for own in shown]
            made = self.processor(images=shown, text=texts, padding=True, return_tensors="pt")
            batch |= {name: value for name, value in made.items() if name not in OF_TEXT}
            expected = made["input_ids"].tolist()
        for row, own in zip(rows, images, strict=True):
            self.check(row["input_ids"], expected.pop(0) if own else [], own)
        if "position_ids" in batch and "image_grid_thw" in batch:
            grids = (batch["image_grid_thw"][:, 1:] // self.processor.image_processor.merge_size).tolist()
            batch["position_ids"] = with_grid_positions(batch["position_ids"][0], is_image[0], grids)
        return batch

    def check(self, ids: Any, expected: list[int], images: list[Any]) -> None:
        image_id = self.settings["image_token_id"]
        ours, theirs = run_ends(ids.tolist() if hasattr(ids, "tolist") else ids, image_id), run_ends(expected, image_id)
        if ours[-1:] != theirs[-1:] or not set(ours) <= set(theirs):
            sizes = ", ".join(f"{image.width}x{image.height}" for image in images)
            raise Error(
                f"a row has {sum(ours[-1:])} image tokens, and the processor makes {sum(theirs[-1:])} of its images ({sizes})"
                "\n  help: an image or the processor's settings have changed since the run; run the recipe again"
            )


def with_grid_positions(positions: torch.Tensor, is_image: torch.Tensor, grids: list[list[int]]) -> torch.Tensor:
    """Qwen's four rows for a packed one: the samples' own positions, and then time, height and width.

    With one row or three the model trains all the same, but with wrong positions or with samples that see each other.
    """
    import torch

    spatial, at = positions.repeat(3, 1), 0
    starts = (positions == 0).nonzero()[:, 0].tolist()
    for height, width in grids:
        first = at + int(is_image[at:].nonzero()[0])
        at = first + height * width
        cells = torch.arange(height * width)
        spatial[:, first:at] = spatial[0, first] + torch.stack([torch.zeros_like(cells), cells // width, cells % width])
        # The text after an image goes on from its longer side.
        end_of_sample = next((start for start in starts if start >= at), len(positions))
        spatial[:, at:end_of_sample] -= height * width - max(height, width)
    return torch.cat([positions[None], spatial])[:, None]
