"""Ids equal AutoTokenizer's where `tokenizer_config.json` changes what `tokenizer.json` says."""

import json

import pytest
from conftest import SAMPLES, SMOLLM, read_jsonl
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

TEMPLATE = (
    "{% for m in messages %}{{ m.role + ': ' + m.content + ' ' + eos_token + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
TEXTS = ["Hi <tool> there", " The  tide<tool>\n潮水 É", "A"]


def in_llamas_layout():
    """A small tokenizer as Llama 2's is written: a normalizer adds the spaces, and bytes stand in for the unknown."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = [row["text"] for row in read_jsonl(SAMPLES / "documents.jsonl")]
    learner.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=700))
    learned = json.loads(learner.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(tokens[:3])
    return json.loads(tokenizer.to_str())


def from_hub(name):
    with open(hf_hub_download(name, "tokenizer.json")) as file:
        return json.load(file)


def check(work, file, config, /, **others):
    folder = work.folder / "model"
    folder.mkdir()
    for name, value in {"tokenizer": file, "tokenizer_config": {"chat_template": TEMPLATE, **config}, **others}.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    reference = AutoTokenizer.from_pretrained(folder)
    rows = work.rows([{"source": text, "target": "a"} for text in TEXTS], "seq2seq", folder)
    assert [row["input_ids"] for row in rows] == reference(TEXTS)["input_ids"]
    if "eos_token" in config:
        messages = [{"role": role, "content": TEXTS[0]} for role in ("user", "assistant") * 2]
        (row,) = work.rows([{"messages": messages}], "sft", folder)
        assert row["input_ids"] == reference.apply_chat_template(messages)["input_ids"]


@pytest.mark.parametrize("model_type", [None, "llama", "mistral", "phi3"])
@pytest.mark.parametrize("keys", [{}, {"legacy": True}, {"legacy": False}, {"add_prefix_space": False}])
def test_llamas_spaces(work, keys, model_type):
    config = {"tokenizer_class": "LlamaTokenizerFast", "bos_token": "<s>", "eos_token": "</s>", **keys}
    check(work, in_llamas_layout(), config, **({"config": {"model_type": model_type}} if model_type else {}))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("openai-community/gpt2", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
        ("openai-community/gpt2", {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True}),
        ("FacebookAI/roberta-base", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}),
        ("FacebookAI/xlm-roberta-base", {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False}),
        ("google-bert/bert-base-chinese", {"tokenizer_class": "BertTokenizer", "do_lower_case": True}),
        ("google-bert/bert-base-uncased", {"tokenizer_class": "BertTokenizer", "tokenize_chinese_chars": False}),
    ],
)
def test_prefix_spaces_and_letter_case(work, name, config):
    check(work, from_hub(name), config)


@pytest.mark.parametrize("flags", [{"rstrip": True}, {"lstrip": True}, {"normalized": True}, None])
def test_added_tokens_and_their_flags(work, flags):
    file = json.loads((SAMPLES / "tokenizer/tokenizer.json").read_text())
    config, size = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>"}, len(file["model"]["vocab"])
    if flags is None:
        return check(work, file, config, added_tokens={"<tool>": size})
    listed = {token["id"]: {key: token[key] for key in token if key != "id"} | flags for token in file["added_tokens"]}
    listed[size] = {"content": "<tool>", "special": False, **flags}
    return check(work, file, config | {"added_tokens_decoder": listed})


def test_the_run_says_where_it_follows_the_file_instead(work):
    result = work.run([{"text": "a  1"}], "pt", SMOLLM)
    assert any("the ids follow tokenizer.json" in notice for notice in result["notices"])
