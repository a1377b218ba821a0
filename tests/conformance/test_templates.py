"""Every chat template in the installed trl package, on every conversation, against transformers."""

import copy
import json
import re
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import ROOT, SAMPLES
from conversations import CONVERSATIONS
from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
ORIGINALS = [name for name in TEMPLATES if "_training" not in name]
MARKER = re.compile(r"<[|｜][^<>\s'\"]+>|<[a-z_]+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</?s>|</?assistant>")
WORD = re.compile(r"(?:Mine|Theirs)\d+x")
# The two lists in the manual are the expected results.
MANUAL = (ROOT / "docs" / "masks.md").read_text()
TAKE_PARTS, NEED_A_STOP = (
    set(re.findall(r"`(\w+)`", MANUAL.split(heading)[1].split("\n\n")[0])) & set(TEMPLATES)
    for heading in ("**Take typed parts.**", "**Need `stop_token`.**")
)


@pytest.fixture(autouse=True)
def pinned_date(monkeypatch):
    clock = SimpleNamespace(now=lambda: datetime(2025, 1, 1, tzinfo=UTC))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)


def original(name):
    return name.replace("_training", "")


def reference(template, record, spans=False):
    """The text and the marked spans, or None if the template refuses. Some take tool arguments only as text."""
    spelled = copy.deepcopy(record)
    for each in (each for message in spelled["messages"] for each in message.get("tool_calls", [])):
        each["function"]["arguments"] = json.dumps(each["function"]["arguments"], ensure_ascii=False)
    for attempt in (record, spelled):
        messages = [{key: value for key, value in each.items() if key != "weight"} for each in attempt["messages"]]
        if any(template == TEMPLATES[name] for name in TEMPLATES if original(name) in TAKE_PARTS):
            messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
        try:
            texts, marked = render_jinja_template(
                [messages],
                tools=attempt.get("tools"),
                chat_template=template,
                return_assistant_tokens_mask=spans,
                bos_token="<bos>",
                eos_token="<eos>",
                pad_token="<pad>",
            )
            return texts[0], marked[0] if spans else None
        except TypeError:
            continue
        except TemplateError:
            break
    return None


def tokenizer_for(template, folder):
    """One token for each byte, so that spans can be compared exactly, and the template's markers as control tokens."""
    file = json.loads((SAMPLES / "tokenizer" / "tokenizer.json").read_text())
    file["model"]["merges"] = []
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens(sorted(set(MARKER.findall(template))))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<bos>", eos_token="<eos>", pad_token="<pad>"
    )
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def trained_spans(column):
    spans, at = [], 0
    for piece in column["pieces"]:
        end = at + len(piece["text"])
        if piece["trained"]:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == at else at, end))
        at = end
    return spans


def check_words(record, text, spans):
    for found in WORD.finditer(text):
        is_trained = any(start <= found.start() and found.end() <= end for start, end in spans)
        touches = any(start < found.end() and found.start() < end for start, end in spans)
        assert is_trained if found[0].startswith("Mine") else not touches, f"{found[0]} in {text!r}"
    # Only the reasoning of an earlier reply may be missing, or text that the template takes for reasoning.
    for index, message in enumerate(record["messages"]):
        is_earlier = index + 1 < len(record["messages"])
        said = message["content"].split("</think>")[-1] * ("tool_calls" not in message) if is_earlier else message
        for each in WORD.findall(json.dumps([said, message.get("tool_calls")])):
            assert each in text, f"{each} vanished from {text!r}"


def check_stops(record, text, spans):
    """Each span ends in a marker that it holds once, unless it merges turns or has several channels."""
    replies = [each for each in record["messages"] if each["role"] == "assistant" and each.get("weight", 1)]
    is_plain = not any(each.keys() & {"tool_calls", "reasoning_content"} for each in replies)
    assert 0 < len(spans) <= 2 * len(replies)
    for start, end in spans:
        stop = re.search(r"(<[^<>]+>|\[/?[A-Z_]+\])\Z", text[start:end])
        assert stop, f"no stop token ends {text[start:end]!r}"
        assert not is_plain or len(spans) < len(replies) or text[start:end].count(stop[0]) == 1, text[start:end]
    roles = [each["role"] for each in record["messages"]]
    if is_plain and ("assistant", "assistant") not in zip(roles, roles[1:], strict=False):
        assert len(spans) == len(replies)


def covered(spans):
    return {at for start, end in spans for at in range(start, end)}


def check_twin(name, record, text, spans):
    """docs/masks.md gives the reason for each difference that is allowed here."""
    twin = TEMPLATES.get(f"{name}_training", TEMPLATES[name])
    marked = reference(twin, record, spans=True) if re.search(r"{%-? *generation", twin) else None
    if not marked or marked[0] != text or any("weight" in message for message in record["messages"]):
        return
    asking = render_jinja_template(
        [[{"role": "user", "content": "Qq"}]], chat_template=TEMPLATES[name], add_generation_prompt=True,
        bos_token="<bos>", eos_token="<eos>",
    )[0][0].split("Qq")[-1]  # fmt: skip
    ours, theirs = covered(spans), covered(marked[1])
    for only, is_ours in ((theirs - ours, False), (ours - theirs, True)):
        for start in (at for at in sorted(only) if at - 1 not in only):
            end = next(at for at in range(start, len(text) + 1) if at not in only)
            stretch = text[start:end].strip()
            # White space at an edge; the generation prompt; an EOS after the stop token.
            allowed = not stretch or (not is_ours and (stretch in asking or stretch == "<eos>"))
            # An empty reasoning block that the generation prompt does not write; a stop token that the twin leaves out.
            allowed |= is_ours and (not re.sub(r"</?think>|\s", "", stretch) or bool(MARKER.fullmatch(stretch)))
            # The reply's own reasoning, which the twin of a template that does not think by default leaves out.
            allowed |= is_ours and "Mine" in stretch and stretch.endswith("</think>")
            assert allowed, f"{'only we train' if is_ours else 'only the twin trains'} {text[start:end]!r} in {text!r}"


def check_conversation(name, tokenizer, record, result):
    expected = reference(TEMPLATES[name], record)
    if result["verdict"] != "kept":
        if result["reason"] == "omitted_by_template" and expected:
            wanted = WORD.findall(json.dumps(record)) + [each["function"]["name"] for each in record.get("tools", [])]
            uncalled = [{key: each[key] for key in each if key != "tool_calls"} for each in record["messages"]]
            without = reference(TEMPLATES[name], record | {"messages": uncalled})
            lacks_calls = uncalled != record["messages"] and without == expected
            lacks_tools = "tools" in record and "Looks a thing up" not in expected[0]
            assert lacks_tools or lacks_calls or any(each not in expected[0] for each in wanted), result["message"]
        elif result["reason"] == "unclear_mask" and expected:
            roles = [each["role"] for each in record["messages"]]
            is_unusual = roles[0] == "assistant" or re.search("assistant (assistant|system)", " ".join(roles))
            assert is_unusual or any("tool_calls" in each for each in record["messages"]), result["message"]
        else:
            assert expected is None, result["message"]
        return
    (column,) = result["rows"][0]["columns"]
    text, spans = column["text"], trained_spans(column)
    assert expected, "transformers refuses it"
    check_words(record, text, spans)
    check_stops(record, text, spans)
    if name in NEED_A_STOP:
        # Text is the same but for the stop token, added where the template does not write it next.
        assert text.replace("<|user|>", "") == expected[0].replace("<|user|>", "")
        return
    assert text == expected[0]
    assert column["ids"] == tokenizer(text, add_special_tokens=False)["input_ids"]
    check_twin(name, record, text, spans)


@pytest.mark.parametrize("name", TEMPLATES)
def test_template(work, name):
    tokenizer = tokenizer_for(TEMPLATES[name], work.folder / "tokenizer")
    keys = {"path": "tokenizer"}

    def preview():
        return work.preview(list(CONVERSATIONS.values()), {"sft": {"reasoning": "whole"}}, keys, on_error="skip")

    done = preview()
    if name in NEED_A_STOP:
        assert done.returncode == 2 and "stop_token" in done.stderr
        keys["stop_token"] = "<|user|>"
        done = preview()
    assert done.returncode == 0, done.stderr
    results, failures = json.loads(done.stdout), []
    for (title, record), result in zip(CONVERSATIONS.items(), results, strict=True):
        try:
            check_conversation(name, tokenizer, record, result)
        except AssertionError as failure:
            failures.append(f"{title}: {failure}")
    assert not failures, "\n".join(failures)
    kept = {title for title, result in zip(CONVERSATIONS, results, strict=True) if result["verdict"] == "kept"}
    assert {"one round", "twelve rounds", "emoji", "spaces around", "role names in the text", "long texts"} <= kept


def test_the_matrix_is_wide():
    assert len(CONVERSATIONS) >= 40 and len(TEMPLATES) >= 200
