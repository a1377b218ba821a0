"""The inputs in tests/cases, with the real tokenizers and templates on which other tools get them wrong."""

import json
from itertools import groupby

import pytest
from conftest import ROOT, SMOLLM, command, read_jsonl
from test_templates import TEMPLATES, tokenizer_for
from transformers import AutoTokenizer

GPT2 = "openai-community/gpt2"
END = "<|im_end|>"


class Case:
    def __init__(self, work, name, processor="sft", tokenizer=SMOLLM, settings=None, **keys):
        if tokenizer in TEMPLATES:
            self.tokenizer = tokenizer_for(TEMPLATES[tokenizer], work.folder / tokenizer)
        else:
            self.tokenizer = AutoTokenizer.from_pretrained(tokenizer)
        keys = {"on_error": "skip", "output": {}, **keys}
        keys["output"] |= {"format": "jsonl"}
        tokenizer = {"path": tokenizer, **(settings or {})}
        self.done = command(
            "run", work.recipe(f"{ROOT}/tests/cases/{name}", processor, tokenizer, **keys), "--json", check=False
        )
        if self.done.returncode == 0:
            self.manifest = json.loads(self.done.stdout)
            self.rows = read_jsonl(f"{self.manifest['output']}/data/train-00000-of-00001.jsonl")
            self.rejects = read_jsonl(f"{self.manifest['output']}/rejects.jsonl")
            self.lost = {each["line"]: each["reason"] for each in self.rejects}
            self.notes = self.manifest["notes"]

    def text(self, row, column="input_ids"):
        return self.tokenizer.decode(self.rows[row][column])

    def trained(self, row):
        runs = groupby(self.rows[row]["labels"], lambda label: label != -100)
        return [self.tokenizer.decode(list(run)) for is_trained, run in runs if is_trained]

    def lengths(self, column="input_ids"):
        return [len(row[column]) for row in self.rows]


def test_late_list_column(work):
    case = Case(work, "late_list_column.jsonl")
    assert [case.trained(row) for row in (2, 3)] == [[f"Perch.{END}"], [f"Heron.{END}", f"Wren.{END}"]]


def test_mixed_types(work):
    case = Case(work, "mixed_types.json")
    assert case.rows[0] == case.rows[1] and case.trained(2) == [f"1.5{END}"] and case.lost == {5: "not_text"}


@pytest.mark.parametrize(
    ("ending", "second"), [("parquet", '{"room": "porch"}'), ("jsonl", '{"room": "porch", "timer": null}')]
)
def test_tool_args_padded(work, ending, second):
    case = Case(work, f"tool_args_padded.{ending}", tokenizer="qwen2_5")
    assert '{"litres": 2}' in case.text(0) and second in case.text(1)
    assert ("null_struct_members_removed" in case.notes) == (ending == "parquet")


def test_tool_args_string(work):
    case = Case(work, "tool_args_string.jsonl", tokenizer="qwen2_5")
    calls, reply = case.trained(0)
    assert case.rows[0] == case.rows[1] and case.lost == {3: "bad_tool_json"}
    assert '"arguments": {"sack": "oats"}' in calls and "rye" in calls and reply == f"Together 13 kg.{END}"


def test_tojson(work):
    text = Case(work, "tojson.jsonl", tokenizer="qwen2_5").text(0)
    assert "泡茶 🍵 if t < 90 & it's > 0" in text
    assert '{"zest": "柚子", "amount": 2.0, "tiny": 1e-05, "batch": 123456789012345678901, "on": "2021-03-04"}' in text


def test_bom_crlf(work):
    case = Case(work, "bom_crlf.jsonl", "pt", GPT2, on_error="fail")
    assert [case.text(row).removesuffix("<|endoftext|>") for row in range(3)] == [
        "First pebble.",
        "Second\u2028pebble.",
        "Third pebble.",
    ]


def test_lone_surrogate(work):
    case = Case(work, "lone_surrogate.jsonl", "pt", GPT2)
    assert "🌱" in case.text(0) and "\\ud83c" in case.text(1) and case.lost == {2: "lone_surrogate"}


def test_bad_lines(work):
    failed = Case(work, "bad_lines.jsonl", "pt", GPT2, on_error="fail").done
    assert failed.returncode == 1 and "bad_lines.jsonl:3: not valid JSON" in failed.stderr
    case = Case(work, "bad_lines.jsonl", "pt", GPT2)
    assert case.lost == {3: "invalid_json", 4: "not_an_object", 5: "missing_field"}
    assert [case.manifest["records"][name] for name in ("read", "kept", "rejected")] == [5, 2, 3]


def test_pad_is_eos(work):
    rows = Case(work, "pad_is_eos.jsonl", max_length=64, pad="max_length").rows
    assert [(sum(row["attention_mask"]), row["labels"].count(2)) for row in rows] == [(39, 1), (60, 2)]
    assert rows[0]["input_ids"][39:] == [2] * 25 and rows[0]["labels"][39:] == [-100] * 25


def test_turn_terminator(work):
    case = Case(work, "turn_terminator.jsonl", tokenizer="gemma3")
    assert case.trained(0) == ["Millet.<end_of_turn>", "Spelt.<end_of_turn>"] and "<eos>" not in case.text(0)
    assert "not among the model's stop ids" in case.manifest["notices"][0]
    assert "stop_token" in Case(work, "turn_terminator.jsonl", tokenizer="glm4moe").done.stderr
    case = Case(work, "turn_terminator.jsonl", tokenizer="glm4moe", settings={"stop_token": "<|user|>"})
    assert [span.split("\n")[-1] for span in case.trained(0)] == ["Millet.<|user|>", "Spelt.<|user|>"]
    assert case.text(0).count("<|user|>") == 3


def test_assistant_mask(work):
    assert Case(work, "assistant_mask.jsonl").trained(0) == [f"plum{END}", f"assistant{END}", f"梅子 🫐{END}"]
    assert Case(work, "assistant_mask.jsonl", tokenizer="llama3").trained(1) == ["fig<|eot_id|>", "yam<|eot_id|>"]


def test_think_history(work):
    case = Case(work, "think_history.jsonl", tokenizer="qwen3")
    assert case.rows[:2] == case.rows[2:4] and len(case.rows) == 5 and case.notes["split_to_keep_reasoning"] == 2
    assert case.trained(0) == [f"<think>\nSix and six.\n</think>\n\n12{END}"]
    assert case.trained(1) == [f"<think>\nSix over two.\n</think>\n\n3{END}"] and "Six and six" not in case.text(1)
    assert [span.split("\n")[-1] for span in case.trained(4)] == [f"12{END}", f"3{END}"]
    assert (
        Case(work, "think_history.jsonl", {"sft": {"reasoning": "whole"}}, "qwen3").notes["earlier_reasoning_lost"] == 2
    )


def test_overlong_sft(work):
    assert Case(work, "overlong_sft.jsonl", max_length=64).lost == {2: "too_long", 3: "too_long"}
    case = Case(work, "overlong_sft.jsonl", max_length=64, overflow="truncate")
    assert case.lost == {2: "no_trained_token"} and case.lengths() == [39, 64] and case.notes["truncated"] == 1
    assert END not in case.trained(1)[0]


@pytest.mark.parametrize("processor", ["rm", "dpo"])
def test_pair_collapse(work, processor):
    lost = Case(work, "pair_collapse.jsonl", processor, max_length=64).lost
    assert lost == {2: "too_long", 3: "too_long", 4: "too_long", 5: "identical_pair"}
    case = Case(work, "pair_collapse.jsonl", processor, max_length=64, overflow="truncate")
    assert case.lost == {2: "identical_after_cut", 3: "identical_after_cut", 5: "identical_pair"}
    row = case.rows[1]
    assert len(row.get("rejected_ids") or case.tokenizer(row["prompt"] + row["rejected"])["input_ids"]) == 64


def test_dpo_eos(work):
    case = Case(work, "dpo_eos.jsonl", "dpo", output={"target": "ids"})
    record = read_jsonl(ROOT / "tests/cases/dpo_eos.jsonl")[1]
    assert (
        case.text(1, "prompt_ids").endswith("<|im_start|>assistant\n") and case.text(1, "chosen_ids") == f"No.{END}\n"
    )
    whole = case.tokenizer.apply_chat_template(record["prompt"] + record["chosen"])["input_ids"]
    assert case.rows[1]["prompt_ids"] + case.rows[1]["chosen_ids"] == whole
    assert Case(work, "dpo_eos.jsonl", "dpo").rows[1]["chosen"] == "No."


def test_ppo_prompt(work):
    case = Case(work, "ppo_prompt.jsonl", "ppo", max_length=64)
    assert case.lengths()[0] == 24 and case.text(0) == case.rows[0]["query"] and case.rows[0]["answer"] == "13"
    assert case.lost == {2: "too_long"} and case.notes["last_reply_removed"] == 1 and "14" not in case.text(1)


def test_pt_long_and_tail(work):
    case = Case(work, "pt_long_and_tail.jsonl", "pt", GPT2, max_length=16, pack="concat")
    assert case.lengths() == [16, 16, 16, 3] and sum(row["input_ids"].count(50256) for row in case.rows) == 3
    case = Case(work, "pt_long_and_tail.jsonl", "pt", GPT2, max_length=16, pack={"concat": {"drop_last": True}})
    assert case.lengths() == [16, 16, 16] and case.manifest["dropped_tokens"] == 3
    assert Case(work, "pt_long_and_tail.jsonl", "pt", GPT2, max_length=16).lengths() == [16, 16, 9, 6, 4]


def test_pt_separator(work):
    case = Case(work, "pt_separator.jsonl", "pt", GPT2)
    assert [row["input_ids"].index(50256) + 1 for row in case.rows] == case.lengths() and case.lost == {1: "empty"}
    assert "held <|endoftext|> in" in case.text(1) and case.notes["control_token_as_text"] == 1


def test_template_date(work, monkeypatch):
    monkeypatch.setenv("TZ", "Pacific/Kiritimati")
    case = Case(work, "template_date.jsonl", tokenizer="llama3_2")
    assert "01 Jan 2025" in case.text(0) and case.manifest["recipe"]["tokenizer"]["date"] == "2025-01-01"
    assert "2026-05-06" in Case(work, "template_date.jsonl", tokenizer="gptoss", settings={"date": "2026-05-06"}).text(
        0
    )


def test_roles(work):
    case = Case(work, "roles.jsonl", tokenizer="qwen2_5")
    assert case.lost == {4: "unknown_role", 5: "no_reply", 6: "empty_reply"}
    assert case.text(1).count("<|im_start|>user") == 2 and case.trained(2) == [f"Bowline.{END}"]
    refused = Case(work, "roles.jsonl", tokenizer="gemma3").rejects[0]
    assert refused["line"] == 2 and "must alternate" in refused["message"]


def test_system_prompt(work):
    case = Case(work, "system_prompt.jsonl")
    assert "SmolLM" in case.text(0) and case.notes["default_system_prompt"] == 2 and case.rows[1] == case.rows[2]
    assert case.text(3).startswith(f"<|im_start|>system\n{END}") and "capitals" in case.text(4)
    assert case.trained(4) == [f"Quince.{END}", f"QUINCE.{END}"]
    assert list(Case(work, "system_prompt.jsonl", tokenizer="gemma").lost) == [2, 3, 4, 5]
    assert list(Case(work, "system_prompt.jsonl", {"sft": {"fold_system": True}}, "gemma").lost) == [5]
    assert Case(work, "system_prompt.jsonl", tokenizer="gptoss").lost == {5: "omitted_by_template"}
