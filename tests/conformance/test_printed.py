"""The printed lines are whole and right."""

import datasets
import pytest
import torch
import yaml
from conftest import SAMPLES, command
from test_trainers import prepared
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling

SMALL = SAMPLES / "tokenizer"
LINEAR = {f"linear_{part}": 8 for part in ("key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads")}
MODELS = {
    "llama": {},
    "qwen3": {},
    "gemma3_text": {},
    "gpt2": {},
    "gpt_neox": {},
    "bloom": {},
    "mpt": {},
    "mamba": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], **LINEAR},
}


def loaded(result):
    names = {}
    exec(result["load"].split("import torch")[0], names)  # noqa: S102
    return names["data"]


@pytest.mark.parametrize("kind", MODELS)
def test_packing_is_refused_for_just_the_models_that_the_printed_check_stops(work, kind):
    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": 2, "intermediate_size": 32, "head_dim": 8}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes, **MODELS[kind]))
    keys = {"max_length": 400, "pack": "best_fit"}
    unknowing = work.run("belle.jsonl", "sft", SMALL, output={"target": "classic"}, **keys)
    tokenizer.save_pretrained("model")
    model.config.save_pretrained("model")
    if "would see each other" in command("run", work.recipe("belle.jsonl", "sft", "model", **keys), check=False).stderr:
        with pytest.raises(AssertionError, match="cannot take `pack`"):
            prepared(unknowing, model=model)
    else:
        prepared(unknowing, model=model)


@pytest.mark.parametrize("name", ["text", "json"])
def test_a_folder_may_have_a_loaders_name(work, name):
    work.recipe("belle.jsonl", "sft", SMALL, output={"path": name})
    lines = command("run", "1.yaml").stdout.split("\n\n")[1]
    assert loaded({"load": lines}).column_names == ["input_ids", "attention_mask", "labels"]


def test_text_that_looks_like_a_date_stays_text_in_jsonl(work):
    for day in ["2026-03-01", "2026-03-02 10:00"]:
        recipe = work.recipe([{"prompt": day, "answer": day}], "ppo", SMALL, output={"path": "out", "format": "jsonl"})
        (row,) = loaded({"load": command("run", recipe, "--overwrite").stdout.split("\n\n")[1]})
        assert row["answer"] == row["prompt"][0]["content"] == day


def test_llamafactorys_collator_for_pretraining_takes_the_rows(work):
    printed = yaml.safe_load(work.run("documents.jsonl", "pt", SMALL, output={"target": "llamafactory"})["load"])
    rows = datasets.load_from_disk(printed["tokenized_path"])["train"]
    batch = DataCollatorForLanguageModeling(AutoTokenizer.from_pretrained(SMALL), mlm=False)([rows[0], rows[1]])
    assert printed["dataset"] and batch["labels"].shape == batch["input_ids"].shape


@pytest.mark.parametrize("split", [None, 0.4])
def test_verls_settings_render_the_prompts_that_were_measured(work, split):
    template = "{{ mood }}{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    tokenizer = {"path": SMALL, "chat_template": template, "template_args": {"mood": "Calm."}}
    output = {"target": "verl"}
    result = work.run(
        "questions.jsonl", {"ppo": {"keep": {"answer": "int"}}}, tokenizer, output, split=split, unit_size=9
    )
    printed = yaml.safe_load(result["load"])
    data, reference = printed["data"], AutoTokenizer.from_pretrained(SMALL)
    reference.chat_template = printed["actor_rollout_ref"]["model"]["custom_chat_template"]
    assert (data["val_files"] != data["train_files"]) == bool(split)
    rows = datasets.load_dataset("parquet", data_files=sorted({*data["train_files"], *data["val_files"]}))["train"]
    ids = reference.apply_chat_template(list(rows["prompt"]), **data["apply_chat_template_kwargs"])["input_ids"]
    assert sum(map(len, ids)) == result["tokens"] and max(map(len, ids)) <= data["max_prompt_length"]
    assert len({each["index"] for each in rows["extra_info"]}) == len(rows)
