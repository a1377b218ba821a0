"""Ids and labels against transformers and the Python tokenizers package."""

import json
import random
import unicodedata

import pytest
from conftest import ROOT, SAMPLES, SMOLLM, command, read_jsonl, write_jsonl
from conversations import CONVERSATIONS
from jsonschema import Draft7Validator
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from yaml import safe_load

PARTS = [
    "天气",
    "不错",
    "我们",
    "，",
    " ",
    "  ",
    "\n",
    "the",
    " Tide",
    "'s",
    "2027",
    "é",
    "Привет",
    "こんにちは",
    "한국어",
    "🍂",
]
RANDOM = random.Random(0)
TEXTS = [row["text"] for name in ("documents", "code") for row in read_jsonl(SAMPLES / f"{name}.jsonl")]
TEXTS += ["x" + "".join(RANDOM.choices(PARTS, k=30)) for _ in range(300)]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<turn>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "OPEN{{ m.content + '</s>' }}CLOSE{% else %}{{ m.content + '</s>' }}{% endif %}{{ ' \\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<turn>assistant\\n' }}{% endif %}"
)


MODELS = [
    SMOLLM,
    "openai-community/gpt2",
    "google-bert/bert-base-chinese",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


@pytest.mark.parametrize("name", MODELS)
def test_a_long_text_of_every_kind_of_character(work, name):
    dice = random.Random(1)
    odd = [chr(code) for code in [*range(1, 0x3100), *range(0xAC00, 0xAC40), *range(0xFB00, 0xFFF0), 0x1F1E8, 0x20000]]
    # The reference knows an old edition of Unicode: see docs/limits.md.
    odd = [each for each in odd if unicodedata.ucd_3_2_0.category(each) == unicodedata.category(each) != "Cn"]
    odd += ["🇨🇳", "\r\n"]
    text = "".join(dice.choice(odd if dice.random() < 0.3 else PARTS) for _ in range(200_000))
    tokenizer = (PreTrainedTokenizerFast if name == SMOLLM else AutoTokenizer).from_pretrained(name)
    (row,) = work.rows([{"source": text, "target": "a"}], "seq2seq", name)
    assert row["input_ids"] == tokenizer(text)["input_ids"]


@pytest.mark.parametrize("name", MODELS)
def test_plain_text(work, name):
    # AutoTokenizer swaps SmolLM2's own pre-tokenizer for GPT-2's: see docs/limits.md.
    tokenizer = (PreTrainedTokenizerFast if name == SMOLLM else AutoTokenizer).from_pretrained(name)
    rows = work.rows([{"source": text, "target": text} for text in TEXTS], "seq2seq", name)
    expected = tokenizer(TEXTS)
    assert [row["input_ids"] for row in rows] == expected["input_ids"] == [row["labels"] for row in rows]
    assert [row.get("token_type_ids") for row in rows] == expected.get("token_type_ids", [None] * len(rows))


def sentence_piece():
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>", fuse_unk=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    reserved = ["<unk>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer.train_from_iterator(TEXTS[:12], trainers.BpeTrainer(vocab_size=900, special_tokens=reserved))
    tokenizer = Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def byte_level(normalizer=None):
    tokenizer = Tokenizer.from_file(str(SAMPLES / "tokenizer" / "tokenizer.json"))
    tokenizer.normalizer = normalizer or normalizers.NFC()
    return tokenizer


def saved(work, backend):
    backend.add_special_tokens(["<s>", "</s>", "<turn>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = TEMPLATE.replace("OPEN", "").replace("CLOSE", "")
    tokenizer.save_pretrained(work.folder / "tokenizer")
    return tokenizer


@pytest.mark.parametrize("make", [byte_level, sentence_piece, lambda: byte_level(normalizers.Strip())])
def test_chats(work, make):
    tokenizer = saved(work, make())
    marked = TEMPLATE.replace("OPEN", "{% generation %}").replace("CLOSE", "{% endgeneration %}")
    chats = [each for each in CONVERSATIONS.values() if "tools" not in each]
    chats = [each for each in chats if all(len(message) == 2 for message in each["messages"])]
    for chat, row in zip(chats, work.rows(chats, "sft", "tokenizer"), strict=True):
        expected = tokenizer.apply_chat_template(
            chat["messages"], chat_template=marked, return_assistant_tokens_mask=True
        )
        assert row["input_ids"] == expected["input_ids"]
        assert [int(label != -100) for label in row["labels"]] == expected["assistant_masks"], chat


def test_a_bos_comes_once(work):
    tokenizer = saved(work, sentence_piece())
    rows = work.rows([{"text": text} for text in TEXTS], "pt", "tokenizer")
    assert [row["input_ids"] for row in rows] == [
        [*ids, tokenizer.eos_token_id] for ids in tokenizer(TEXTS)["input_ids"]
    ]
    (pair,) = work.rows([{"prompt": "a", "chosen": "b", "rejected": "c"}], "dpo", "tokenizer")
    assert tokenizer(pair["prompt"])["input_ids"].count(tokenizer.bos_token_id) == 1


def test_a_trained_tokenizer_loads_in_transformers(work):
    command("tokenizer", "train", "--input", SAMPLES / "*.jsonl", "--output", "made", "--vocab-size", 600)
    tokenizer = AutoTokenizer.from_pretrained("made")
    for text, row in zip(TEXTS, work.rows([{"text": text} for text in TEXTS], "pt", "made"), strict=True):
        assert row["input_ids"][:-1] == tokenizer(text)["input_ids"]
        assert tokenizer.decode(row["input_ids"]) == text + "<eos>"
    chat = CONVERSATIONS["chinese"]
    assert (
        work.rows([chat], "sft", "made")[0]["input_ids"] == tokenizer.apply_chat_template(chat["messages"])["input_ids"]
    )


@pytest.mark.parametrize(("size", "longest"), [(600, 32), (5_000, 5)])
def test_training_learns_the_merges_of_the_tokenizers_package(work, size, longest):
    source = write_jsonl(work.folder / "texts.jsonl", [{"text": text} for text in TEXTS])
    options = ["--vocab-size", size, "--max-token-length", longest]
    command("tokenizer", "train", "--input", source, "--output", "made", *options)
    ours = Tokenizer.from_file("made/tokenizer.json")
    theirs = Tokenizer(models.BPE())
    theirs.pre_tokenizer = ours.pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        max_token_length=longest + 1,
        special_tokens=[token.content for _, token in sorted(ours.get_added_tokens_decoder().items())],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    theirs.train_from_iterator(TEXTS, trainer)
    assert json.loads(ours.to_str())["model"] == json.loads(theirs.to_str())["model"]


def test_the_schema_takes_our_recipes_and_refuses_mistakes():
    validator = Draft7Validator(json.loads(command("schema").stdout))
    for path in [*ROOT.glob("recipes/**/*.yaml"), *ROOT.glob("plugins/*/recipe.yaml")]:
        validator.validate(safe_load(path.read_text()))
    good = {"input": "a", "processor": "sft", "output": "b"}
    for mistake in (
        {"max_lenght": 1},
        {"pack": "best"},
        {"processor": {"sft": {"train_on": "x"}}},
        {"output": {"format": "x"}},
    ):
        assert not validator.is_valid(good | mistake), mistake
