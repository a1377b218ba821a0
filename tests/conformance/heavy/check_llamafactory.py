"""LLaMA-Factory takes a step from `tokenized_path`, and loads the conversations that `recipe new --from` does.
It needs an environment of its own, so it is run by name:

uv run --no-project --with llamafactory==0.9.5,pytest pytest THIS_FILE
"""

import json
import math
from pathlib import Path

import pytest
import yaml
from conftest import SMOLLM, command, read_jsonl, tiny, write_jsonl
from llamafactory.data.loader import _get_merged_dataset
from llamafactory.hparams import DataArguments, ModelArguments
from llamafactory.train.tuner import run_exp
from transformers import AutoTokenizer, LlamaForCausalLM, Seq2SeqTrainingArguments


@pytest.mark.parametrize(
    ("stage", "data"),
    [("pt", "documents.jsonl"), ("sft", "belle.jsonl"), ("dpo", "preferences.jsonl"), ("rm", "preferences.jsonl")],
)
def test_a_step_from_tokenized_path(work, stage, data):
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    tokenizer.save_pretrained("model")
    tiny(LlamaForCausalLM, tokenizer).save_pretrained("model")
    printed = yaml.safe_load(work.run(data, stage, output={"target": "llamafactory"}, split=0.3)["load"])
    inputs = {"model_name_or_path": "model", "template": "smollm2", **printed}
    step = {"do_train": True, "max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "report_to": "none"}
    run_exp({"stage": stage, "finetuning_type": "full", "output_dir": "run", **inputs, **step})
    loss = json.loads(Path("run/train_results.json").read_text())["train_loss"]
    assert math.isfinite(loss) and loss > 0


def said(*turns):
    return [{"who": ("me", "it")[place % 2], "says": text} for place, text in enumerate(turns)]


SIDES = ("chosen", "rejected")
SHAPES = {
    "alpaca": (
        {"columns": {"prompt": "q", "query": "more", "response": "a", "history": "before", "system": "rules"}},
        [
            {
                "q": "翻译",
                "more": "tide",
                "a": "潮汐",
                "before": [["Hi", "Hello"]],
                "rules": "Be brief.",
                "context": "x",
            },
            {"q": "Name a tree.", "more": "", "a": "Oak.", "before": [], "rules": "", "context": "y"},
        ],
    ),
    "sharegpt": (
        {
            "formatting": "sharegpt",
            "columns": {"messages": "log"},
            "tags": {"role_tag": "who", "content_tag": "says", "user_tag": "me", "assistant_tag": "it"},
        },
        [{"log": said("a", "b", "c", "d"), "system": "unread"}, {"log": said("你好", "你好！"), "system": ""}],
    ),
    "pairs": (
        {
            "formatting": "sharegpt",
            "ranking": True,
            "columns": {"messages": "conversations", "chosen": "good", "rejected": "bad"},
        },
        [
            {
                "conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "A prime?"}],
                "good": {"from": "gpt", "value": "23"},
                "bad": {"from": "gpt", "value": "21"},
            }
        ],
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_imported_recipe_gives_the_conversations_of_its_loader(work, shape):
    entry, records = SHAPES[shape]
    write_jsonl(Path("set.jsonl"), records)
    Path("dataset_info.json").write_text(json.dumps({shape: {"file_name": "set.jsonl", **entry}}))
    model, data = ModelArguments(model_name_or_path=SMOLLM), DataArguments(dataset_dir=".")
    stage = "rm" if shape == "pairs" else "sft"
    theirs = _get_merged_dataset([shape], model, data, Seq2SeqTrainingArguments("run", use_cpu=True), stage)

    command("new", "--from", "dataset_info.json", shape, "--tokenizer", SMOLLM)
    command("run", "recipe.yaml", "--set", "output.format=jsonl", "--set", "output.target=ids")
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    for row, loaded in zip(read_jsonl("out/data/data/train-00000-of-00001.jsonl"), theirs, strict=True):
        asked = [{"role": "system", "content": loaded["_system"]}] * bool(loaded["_system"]) + loaded["_prompt"]
        expected = [tokenizer.apply_chat_template([*asked, reply], tokenize=False) for reply in loaded["_response"]]
        ours = [row["input_ids"]] if stage == "sft" else [row["prompt_ids"] + row[f"{side}_ids"] for side in SIDES]
        assert [tokenizer.decode(ids) for ids in ours] == expected
