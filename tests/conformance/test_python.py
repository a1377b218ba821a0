"""The Python package: what goes in, and what a trainer gets. The command and transformers are the references."""

import pickle
import subprocess
import sys
from pathlib import Path

import datasets
import pandas
import polars
import pyarrow
import pytest
import recipe_rs as recipe
import torch
from conftest import ROOT, SAMPLES, SMOLLM, exchange, sums, tiny
from transformers import AutoTokenizer, LlamaForCausalLM, LlamaForSequenceClassification
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer, SFTConfig, SFTTrainer

TOKENIZER = SAMPLES / "tokenizer"
SFT = {"tokenizer": TOKENIZER, "processor": "sft"}
FRAMES = {
    "pandas": pandas.DataFrame,
    "pandas on Arrow": lambda rows: pyarrow.Table.from_pylist(rows).to_pandas(types_mapper=pandas.ArrowDtype),
    "pandas with arrays": lambda rows: pyarrow.Table.from_pylist(rows).to_pandas(),
    "polars": polars.DataFrame,
    "lazy": polars.LazyFrame,
    "table": pyarrow.Table.from_pylist,
    "dataset": datasets.Dataset.from_list,
    "selected": lambda rows: datasets.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1]),
    "list": list,
    "generator": iter,
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_the_rows_of_a_file(work, kind):
    records, keys = sums(2500), {"shuffle": True, "unit_size": "40KB"}
    expected = work.rows(records, "sft", TOKENIZER, output={"keep": ["n", "$line"]}, **keys)
    out = recipe.run(input=FRAMES[kind](records), **SFT, output={"keep": ["n", "$line"]}, **keys)
    assert out.dataset().to_list() == expected
    assert recipe.run(input=FRAMES[kind](records), **SFT, output={"keep": ["n", "$line"]}, **keys).was_reused


def test_nothing_of_a_frame_is_lost_on_the_way():
    def shown(data):
        return repr(recipe.preview(input=data, **SFT))

    indexed = pandas.DataFrame({"context": ["Bob is 4"], "question": ["Age?"], "answer": ["4"]}).set_index("context")
    assert "Bob is 4" in shown(indexed)
    labelled = datasets.Dataset.from_dict({"question": ["Good?"], "answer": [1]})
    labelled = labelled.cast_column("answer", datasets.ClassLabel(names=["no", "yes"]))
    assert all("⟦yes" in shown(each) for each in (labelled, labelled.to_iterable_dataset()))
    with pytest.raises(recipe.RecipeError, match="used up"):
        shown(iter(sums(5)))


def test_dicts_need_no_common_schema(work):
    calls = [{"a": 1}, {"a": "2026-03-01", "b": [1.5]}]
    called = [{"type": "function", "function": {"name": "f", "arguments": each}} for each in calls]
    records = [{"messages": [exchange("Go", "")[0], {"role": "assistant", "tool_calls": [each]}]} for each in called]
    assert recipe.run(input=records, **SFT).dataset().to_list() == work.rows(records, "sft", TOKENIZER)


@pytest.mark.parametrize("format", ["parquet", "arrow", "jsonl"])
def test_a_file_with_changed_keys_opens_as_a_mapped_data_set(work, format):
    file = work.recipe("belle.jsonl", "sft", TOKENIZER, output={"format": format})
    out = recipe.run(file, max_length=120)
    assert not out.was_reused and recipe.run(file, max_length=120).was_reused
    data = recipe.open(out.path).dataset("train")
    assert data.cache_files and data.to_list() == work.rows("belle.jsonl", "sft", TOKENIZER, max_length=120)
    with pytest.raises(recipe.OutputExistsError, match="overwrite=True"):
        recipe.run(file)
    assert len(recipe.run(file, overwrite=True).dataset()) > len(data)


def test_a_tokenizer_object_counts_with_its_changes():
    tokenizer, chat = AutoTokenizer.from_pretrained(SMOLLM), exchange("Is 12345 a <widget>?", "A <widget>, 是的。")
    before = recipe.run(input=[chat], tokenizer=tokenizer, processor="sft").dataset()[0]["input_ids"]
    assert before == tokenizer.apply_chat_template(chat)["input_ids"]
    tokenizer.add_tokens(["<widget>"])
    tokenizer.chat_template = tokenizer.chat_template.replace("SmolLM", "Widgetry")
    after = recipe.run(input=[chat], tokenizer=tokenizer, processor="sft").dataset()[0]["input_ids"]
    assert after == tokenizer.apply_chat_template(chat)["input_ids"] != before


def test_encode_chat_gives_transformers_ids_and_a_runs_labels(work):
    chats = [each["messages"] for each in sums(5000)] + [exchange("Long", "word " * 100_000)]
    reference, tokenizer = AutoTokenizer.from_pretrained(TOKENIZER), recipe.Tokenizer(TOKENIZER)
    encoded = tokenizer.encode_chats(chats)
    assert encoded == [{key: row[key] for key in ("input_ids", "labels")} for row in work.rows(chats, "sft", TOKENIZER)]
    for place in (0, -1):
        assert pickle.loads(pickle.dumps(tokenizer)).encode_chat(chats[place]) == encoded[place]
        assert encoded[place]["input_ids"] == reference.apply_chat_template(chats[place])["input_ids"]
    with pytest.raises(recipe.DataError, match="chat 5002"):
        tokenizer.encode_chats([*chats, chats[0][:1]])


def test_errors_are_typed_and_name_the_row():
    with pytest.raises(recipe.RecipeError, match="max_length"):
        recipe.run(input=sums(1), **SFT, max_lenght=5)
    with pytest.raises(recipe.DataError, match="<DataFrame>:3001") as caught:
        recipe.run(input=polars.DataFrame([*sums(3000), {"messages": None, "n": 0}]), **SFT, unit_size="40KB")
    assert (caught.value.file, caught.value.line, caught.value.reason) == ("<DataFrame>", 3001, "missing_field")
    with pytest.raises(recipe.DataError, match="<list>:2"):
        recipe.run(input=[{"text": "a"}, {"text": object()}], processor="text")


def test_results_draw_themselves_and_text_stays_text():
    keys = {"input": [exchange("<img src=x>\x1b[2J", "<script>"), exchange("a", "")], **SFT}
    assert "⟦<script>" in repr(recipe.preview(**keys))
    assert recipe.check(**keys)["records"] == {"read": 2, "kept": 1, "lost": {"dropped: empty_reply": 1}}
    assert recipe.stats(**keys)[0]["records"]["kept"] == 1
    assert [each["line"] for each in recipe.preview(**keys, dropped=True)] == [2]
    for function in (recipe.preview, recipe.check, recipe.stats, recipe.run):
        result = function(**keys)
        assert all(text not in result._repr_html_() for text in ("<img", "<script", "\x1b"))
        assert "\x1b" not in repr(result)


def test_importing_loads_no_heavy_package_and_the_wheel_is_typed():
    script = "import sys, recipe_rs; sys.exit(bool({'torch', 'datasets', 'numpy', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(Path(recipe.__file__).with_name(name).exists() for name in ("py.typed", "_native.pyi"))


def first_loss(out, tokenizer, trainer_class, **settings):
    args = SFTConfig("run", **out.trainer_args, max_steps=1, logging_steps=1, max_grad_norm=0, **settings)
    model = tiny(LlamaForCausalLM, tokenizer)
    trainer = trainer_class(model, args, out.collator(), out.dataset(), processing_class=tokenizer)
    return trainer.train().training_loss


@pytest.mark.parametrize("keys", [{}, {"pack": "best_fit", "max_length": 256}, {"pad": "max_length", "max_length": 99}])
@pytest.mark.parametrize("weight", [1, 0.25])
def test_the_trainers_loss_is_that_of_each_sample_alone(work, keys, weight):
    tokenizer, records = AutoTokenizer.from_pretrained(TOKENIZER), sums(8)
    for record in records[::2]:
        record["messages"][1]["weight"] = weight
    model, total, count = tiny(LlamaForCausalLM, tokenizer), 0.0, 0
    for row, record in zip(work.rows(sums(8), "sft", TOKENIZER), records, strict=True):
        trained = sum(label != -100 for label in row["labels"])
        loss = model(input_ids=torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item()
        total, count = total + loss * trained * record["messages"][1].get("weight", 1), count + trained

    out = recipe.run(input=records, **SFT, output={"keep": ["n"]}, **keys)
    settings = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    assert first_loss(out, tokenizer, out.trainer_class(SFTTrainer), **settings) == pytest.approx(total / count, 1e-4)
    if weight != 1:
        with pytest.raises(recipe.Error, match="trainer_class"):
            first_loss(out, tokenizer, SFTTrainer)


@pytest.mark.parametrize(
    "processor, kind, config, trainer",
    [
        ("dpo", LlamaForCausalLM, DPOConfig, DPOTrainer),
        ("rm", LlamaForSequenceClassification, RewardConfig, RewardTrainer),
    ],
)
def test_pairs_train_with_the_same_two_calls(work, processor, kind, config, trainer):
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    tiny(kind, tokenizer, num_labels=1).save_pretrained("model")
    pairs = [{"prompt": "1 + 1?", "chosen": "2", "rejected": "3"}] * 4
    out = recipe.run(input=pairs, tokenizer=tokenizer, processor=processor)
    args, data = config("run", **out.trainer_args, max_steps=1), out.dataset()
    made = trainer("model", args=args, train_dataset=data, data_collator=out.collator(), processing_class=tokenizer)
    assert made.train().global_step == 1


@pytest.mark.parametrize("page", ["README.md", "README.zh.md", "docs/python.md"])
def test_the_manuals_python_runs(work, page):
    Path("recipes").mkdir()
    Path("recipes/samples").symlink_to(SAMPLES)
    Path("recipes/sft_belle.yaml").write_text((ROOT / "recipes/sft_belle.yaml").read_text())
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    names = {"__name__": "__main__", "model": tiny(LlamaForCausalLM, tokenizer)}
    blocks = [each.split("\n", 1) for each in (ROOT / page).read_text().split("```")[1::2]]
    for block in (block for language, block in blocks if language == "python"):
        if block.startswith("# checks.py"):
            Path("checks.py").write_text(block)
        else:
            exec(block, names)  # noqa: S102
    assert names["out"].records["kept"] > 0
