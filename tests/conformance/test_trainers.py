"""Real trainers take a step on our output, with the lines that the run prints and nothing else."""

import math
import random
import shutil
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import pytest
import torch
import transformers
from conftest import BUILD, ROOT, SAMPLES, SMOLLM, tiny
from transformers import AutoTokenizer, LlamaForCausalLM, LlamaForSequenceClassification, LlamaForTokenClassification

SMALL = SAMPLES / "tokenizer"
BERT = "google-bert/bert-base-chinese"


def prepared(result, kind=LlamaForCausalLM, tokenizer=SMALL, model=None, **settings):
    """Runs the printed lines up to the training itself. TRL reloads a reference model, so ours comes from disk."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    if model is None:
        tiny(kind, tokenizer, **settings).save_pretrained("model")
        model = kind.from_pretrained("model")
    names = {"model": model, "tokenizer": tokenizer, "reward": reward}
    assert result["load"].endswith("\ntrainer.train()")
    exec(result["load"].removesuffix("trainer.train()"), names)  # noqa: S102
    return names["trainer"]


def reward(completions, answer, **_):
    assert len(answer) == len(completions) and all(each.isdigit() for each in answer)
    texts = [each if isinstance(each, str) else each[0]["content"] for each in completions]
    return [float(len(text) % 7) for text in texts]


def step(trainer):
    before = [each.detach().clone() for each in trainer.model.parameters()]
    trainer.args.max_steps = 1
    trainer.args.save_strategy = "no"
    assert math.isfinite(trainer.train().training_loss)
    assert any(not torch.equal(old, new) for old, new in zip(before, trainer.model.parameters(), strict=True))


@pytest.mark.parametrize(
    ("data", "processor", "keys"),
    [
        ("belle.jsonl", "sft", {}),
        ("belle.jsonl", "sft", {"output": {"format": "arrow"}, "split": {"test": 0.4}}),
        ("belle.jsonl", "sft", {"output": {"target": "classic", "format": "jsonl"}}),
        ("documents.jsonl", "pt", {"max_length": 64, "pack": "concat"}),
        ("preferences.jsonl", "dpo", {}),
        ("questions.jsonl", "ppo", {}),
        ("feedback.jsonl", "kto", {}),
        ("preferences.jsonl", "judge", {"plugins": [BUILD / "judge"]}),
    ],
)
def test_a_language_model_takes_a_step(work, data, processor, keys):
    step(prepared(work.run(data, processor, SMALL, **keys)))


def test_grpo_sees_the_recipes_own_template(work):
    template = "Be brief.{% for m in messages %}<|im_start|>{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    template += "{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}"
    trainer = prepared(work.run("questions.jsonl", "ppo", {"path": SMALL, "chat_template": template}))
    assert all(row["prompt"].startswith("Be brief.<|im_start|>user: ") for row in trainer.train_dataset)
    step(trainer)


def test_a_reward_model_takes_a_step(work):
    step(prepared(work.run("preferences.jsonl", "rm", SMALL), LlamaForSequenceClassification, num_labels=1))


def test_a_tagger_takes_a_step(work):
    result = work.run("entities.jsonl", {"token_classification": {"labels": ["O", "B-LOC", "I-LOC"]}}, SMALL)
    step(prepared(result, LlamaForTokenClassification, num_labels=3))


@pytest.mark.parametrize("name", [SMOLLM, SMALL])
def test_dpo_trainer_derives_one_stop_token(work, name):
    trainer = prepared(work.run("preferences.jsonl", "dpo", name), tokenizer=name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    stop = tokenizer.convert_tokens_to_ids("<|im_end|>")
    ours = work.rows("preferences.jsonl", "dpo", name, output={"target": "ids"})
    for derived, row in zip(trainer.train_dataset, ours, strict=True):
        assert derived["prompt_ids"] == row["prompt_ids"]
        for side in ("chosen_ids", "rejected_ids"):
            assert derived[side] == row[side][:-1] and derived[side][-1] == stop
            assert sum(each in {stop, tokenizer.eos_token_id} for each in derived[side]) == 1


@pytest.mark.parametrize(
    ("target", "pad"), [("trl", None), ("trl", "max_length"), ("classic", None), ("classic", "max_length")]
)
def test_packed_loss_equals_unpacked_loss(work, target, pad):
    def loss(**keys):
        result = work.run("belle.jsonl", "sft", SMALL, output={"target": target}, max_length=400, **keys)
        trainer = prepared(result)
        trainer.model.train()
        batches = list(trainer.get_train_dataloader())
        counts = [int((batch["labels"][:, 1:] != -100).sum()) for batch in batches]
        assert sum(counts) == result["trained_tokens"]
        losses = [trainer.compute_loss(trainer.model, batch).item() for batch in batches]
        return sum(each * count for each, count in zip(losses, counts, strict=True)) / sum(counts), result["rows"]

    (unpacked, samples), (packed, rows) = loss(), loss(pack="best_fit", pad=pad)
    assert rows < samples and packed == pytest.approx(unpacked, abs=1e-5)


def test_trl_0_11_takes_the_classic_columns(work):
    rewards = work.run("preferences.jsonl", "rm", SMALL, output={"target": "classic"})
    prompts = work.run("questions.jsonl", "ppo", SMALL, output={"target": "classic"})
    folder = Path(__file__).parent / "classic"
    python = [shutil.which("uv"), "run", "--no-project", "--isolated", "--python", sys.base_prefix + "/bin/python3"]
    python += ["--with-requirements", folder / "requirements.txt", "python"]
    subprocess.run([*python, folder / "take_steps.py", SMALL, rewards["load"], prompts["load"]], check=True)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("to", ["longest", "max_length"])
@pytest.mark.parametrize(
    ("processor", "collator", "columns"),
    [
        ("seq2seq", "DataCollatorForSeq2Seq", None),
        ("token_classification", "DataCollatorForTokenClassification", None),
        ("seq2seq", "DataCollatorWithPadding", ["input_ids", "token_type_ids", "attention_mask"]),
    ],
)
def test_padding_equals_the_collators(work, processor, collator, columns, to, side):
    dice = random.Random(1)
    lists = [dice.choices("今天气真好我爱你", k=dice.randint(1, 20)) for _ in range(42)]
    records = [
        {"source": "".join(each), "target": "".join(each[::3]), "words": each, "tags": [1] * len(each)}
        for each in lists
    ]
    keys = {"output": {"columns": columns}, "max_length": 32}
    plain = work.rows(records, processor, BERT, **keys)
    padded = work.rows(records, processor, BERT, pad={"to": to, "batch": 5, "multiple_of": 4, "side": side}, **keys)
    tokenizer = AutoTokenizer.from_pretrained(BERT, padding_side=side)
    collate = getattr(transformers, collator)(tokenizer, padding=to, max_length=32, pad_to_multiple_of=4)
    for start in range(0, len(plain), 5):
        ours = {name: [row[name] for row in padded[start : start + 5]] for name in padded[0]}
        assert ours == {name: values.tolist() for name, values in collate(plain[start : start + 5]).items()}


def test_tags_go_to_first_pieces(work):
    words = ["The", "unpronounceable", "长江", "flows"]
    expected = AutoTokenizer.from_pretrained(BERT)(words, is_split_into_words=True)
    (row,) = work.rows([{"words": words, "tags": [0, 1, 2, 3]}], "token_classification", BERT)
    owners = expected.word_ids()
    assert row["input_ids"] == expected["input_ids"]
    assert row["labels"] == [-100 if owner in (None, owners[at - 1]) else owner for at, owner in enumerate(owners)]


def test_mlm_has_the_collators_rates(work):
    tokenizer, text = AutoTokenizer.from_pretrained(BERT), "今天天气真好。" * 40

    def rates(ids, labels):
        assert all(row[0] == row[-1] == -100 for row in labels)
        pairs = [pair for row in zip(ids, labels, strict=True) for pair in zip(*row, strict=True) if pair[1] != -100]
        kinds = Counter("mask" if each == tokenizer.mask_token_id else each == label for each, label in pairs)
        return [len(pairs) / (len(ids) * len(text)), *(kinds[kind] / len(pairs) for kind in ("mask", True, False))]

    rows = work.rows([{"text": text}] * 1000, "mlm", BERT)
    torch.manual_seed(0)
    theirs = transformers.DataCollatorForLanguageModeling(tokenizer)([tokenizer(text)] * 1000)
    ours = rates([row["input_ids"] for row in rows], [row["labels"] for row in rows])
    assert ours == pytest.approx(rates(theirs["input_ids"].tolist(), theirs["labels"].tolist()), abs=0.01)


def test_h5py_reads_the_hdf5(work):
    rows = work.rows("belle.jsonl", "sft", SMALL, max_length=256, pad="max_length")
    result = work.run("belle.jsonl", "sft", SMALL, max_length=256, pad="max_length", output={"target": "khaosz"})
    with h5py.File(f"{result['output']}/train/train-00000-of-00001.h5") as file:
        assert {key: list(file[key]) for key in file} == {"sequence": ["data_0"], "loss_mask": ["data_0"]}
        ids, mask = file["sequence/data_0"][:], file["loss_mask/data_0"][:]
    assert (ids.dtype, mask.dtype) == ("int32", "bool")
    assert ids.tolist() == [each for row in rows for each in row["input_ids"]]
    assert mask.tolist() == [label != -100 for row in rows for label in row["labels"]]


def test_the_megatron_layout(work):
    documents = [row["input_ids"] for row in work.rows("documents.jsonl", "pt")]
    prefix = f"{work.run('documents.jsonl', 'pt', output={'target': 'megatron'})['output']}/train/train-00000-of-00001"
    lengths, count = [len(each) for each in documents], len(documents)
    numbers = [*lengths, *(2 * sum(lengths[:at]) for at in range(count)), *range(count + 1)]
    index = b"MMIDIDX\0\0" + struct.pack(f"<QBQQ{count}i{2 * count + 1}q", 1, 8, count, count + 1, *numbers)
    assert Path(f"{prefix}.idx").read_bytes() == index
    assert Path(f"{prefix}.bin").read_bytes() == b"".join(struct.pack(f"<{len(each)}H", *each) for each in documents)


def test_the_tutorial_ends_in_a_training_step(work, monkeypatch):
    blocks = (ROOT / "docs" / "tutorial.md").read_text().split("```")[1::2]
    monkeypatch.setenv("PATH", str(BUILD), prepend=":")
    for language, block in (each.split("\n", 1) for each in blocks):
        if language == "sh":
            subprocess.run(["sh", "-ec", block], check=True)
    names = {}
    for block in (each.removeprefix("python") for each in blocks if each.startswith("python")):
        exec(block, names)  # noqa: S102
        assert names.pop("trainer").state.global_step == 1
