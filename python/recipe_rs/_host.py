"""What the engine lends to a processor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

#: Set on a token id to train on it, as in `id | recipe.TRAINED`.
TRAINED = 1 << 31

Messages = Sequence[Mapping[str, Any]]


class Chat(NamedTuple):
    """A conversation as the model sees it. It can stand in a row in place of its `tokens` or its `weights`."""

    text: str
    #: Ids, with `TRAINED` set on those that the model would write. Empty after `Host.render`.
    tokens: list[int]
    #: One for each token, or none if every trained token has the weight 1.
    weights: list[float]
    #: The template has left out the reasoning of an earlier reply.
    lost_reasoning: bool

    @property
    def input_ids(self) -> list[int]:
        return [token & ~TRAINED for token in self.tokens]


class Host:
    """Encodes for a processor. A method that the record does not suit raises `Drop` or `Malformed`; let that pass."""

    #: One more than the largest id.
    size: int
    bos: int | None
    eos: int | None
    pad: int | None
    mask: int | None
    #: What the tokenizer puts before and after a text.
    prefix: list[int]
    suffix: list[int]
    #: Every control token, in rising order.
    control: list[int]

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask
        vars(self).update(ask("specials"))

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special token added. Control tokens that it spells stay text."""
        return self._ask("encode", text)  # type: ignore[no-any-return]

    def encode_framed(self, text: str) -> list[int]:
        """The ids of a text between the tokenizer's own special tokens."""
        return self.prefix + self.encode(text) + self.suffix

    def render(self, messages: Messages, tools: Messages | None = None, *, generation_prompt: bool = False) -> Chat:
        """Applies the chat template. With `generation_prompt`, the text ends where the model is to answer."""
        return Chat(*self._ask("render", {"messages": messages, "tools": tools}, generation_prompt))

    def encode_chat(
        self, messages: Messages, tools: Messages | None = None, *, generation_prompt: bool = False
    ) -> Chat:
        """`render`, and the tokens with their loss mask."""
        return Chat(*self._ask("encode_chat", {"messages": messages, "tools": tools}, generation_prompt))

    def token_id(self, token: str) -> int | None:
        return self._ask("token_id", token)  # type: ignore[no-any-return]

    def token_text(self, id: int) -> str | None:
        return self._ask("token_text", id)  # type: ignore[no-any-return]

    def seed(self) -> int:
        """A number that follows from the recipe's seed and the record's place. Take all randomness from it."""
        return int(self._ask("seed"))

    def note(self, event: str) -> None:
        """Counts an event for the summary and the manifest."""
        self._ask("note", event)
