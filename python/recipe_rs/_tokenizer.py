"""Encodes chats in the caller's process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from recipe_rs import _native
from recipe_rs._host import Messages
from recipe_rs._json import to_json
from recipe_rs._keys import Keys

CHATS_AT_ONCE = 4096


def schemas(tools: Any) -> Any:
    """transformers takes functions too, and describes them by their docstrings."""
    if not tools or not any(map(callable, tools)):
        return tools
    from transformers.utils import get_json_schema

    return [get_json_schema(tool) if callable(tool) else tool for tool in tools]


class Tokenizer:
    """A model's tokenizer and chat template, which give the ids and labels of the processor `sft`.

    Args:
        path: A folder, a tokenizer.json, a hub id, or a transformers tokenizer.
        train_on: As for `sft`: `assistant`, `last`, `last_round` or `all`.
        keys: Those of a recipe's `tokenizer`, such as `chat_template` and `template_args`.
    """

    def __init__(self, path: Any, *, train_on: str | None = None, **keys: Any) -> None:
        self._keys, self._train_on = {"path": path, **keys}, train_on
        with closing(Keys()) as recipe:
            recipe.set("tokenizer", self._keys)
            # One chat makes one row, as the template renders it.
            recipe.set("processor", {"sft": {"train_on": train_on, "reasoning": "whole"}})
            self._chats = _native.Chats(recipe.json(), recipe.stand_ins)

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return functools.partial(Tokenizer, train_on=self._train_on, **self._keys), ()

    def encode_chat(self, messages: Messages, tools: Messages | None = None) -> dict[str, list[Any]]:
        """`input_ids` and `labels`, unshifted and -100 where nothing is trained; `loss_weights` too if it has any.

        Raises:
            DataError: A run would leave the chat out, as it does one that has no reply.
        """
        return self._chats.encode(to_json({"messages": messages, "tools": schemas(tools)}))

    def encode_chats(
        self, chats: Iterable[Messages | Mapping[str, Any]], tools: Messages | None = None
    ) -> list[dict[str, list[Any]]]:
        """`encode_chat` for many, on all cores. Each is a list of messages, or a record in any shape that `sft` takes."""
        tools = schemas(tools)
        records = (
            {"tools": tools, **chat} if isinstance(chat, Mapping) else {"messages": chat, "tools": tools}
            for chat in chats
        )
        encoded: list[dict[str, list[Any]]] = []
        while some := [to_json(record) for record in itertools.islice(records, CHATS_AT_ONCE)]:
            encoded += self._chats.encode_all(some, len(encoded))
        return encoded
