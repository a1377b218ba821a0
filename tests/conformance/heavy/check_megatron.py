"""Megatron's own reader and builder on our files. It needs an older torch than the suite has, so it is run by name:

uv run --no-project --with megatron-core==0.16.1,torch==2.9.1,setuptools,datasets,transformers,pytest pytest THIS_FILE
"""

from types import SimpleNamespace

import numpy as np
import pytest
from conftest import SAMPLES, SMOLLM, read_jsonl
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import get_blend_from_list
from transformers import AutoTokenizer


@pytest.mark.parametrize(
    ("model", "separator", "width"),
    [(SMOLLM, "<|endoftext|>", np.uint16), ("FacebookAI/xlm-roberta-base", "</s>", np.int32)],
)
def test_indexed_dataset_gives_each_document(work, model, separator, width):
    output = {"target": "megatron", "shard_rows": 5}
    result = work.run("documents.jsonl", {"pt": {"separator": separator}}, model, output=output)
    prefixes = [f"{result['output']}/{name[:-4]}" for name in result["splits"]["train"]["shards"] if ".bin" in name]
    shards = [IndexedDataset(prefix) for prefix in prefixes]
    assert [shard.document_indices.tolist() for shard in shards] == [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3]]
    assert all(shard.index.dtype == width for shard in shards)

    reference = AutoTokenizer.from_pretrained(model)
    end = reference.convert_tokens_to_ids(separator)
    encoded = [reference.encode(row["text"]) for row in read_jsonl(SAMPLES / "documents.jsonl")]
    expected = [ids if ids[-1] == end else [*ids, end] for ids in encoded]
    assert [shard[row].tolist() for shard in shards for row in range(len(shard))] == expected


@pytest.mark.parametrize("split", [None, 0.2])
@pytest.mark.parametrize("shard_rows", [None, 200, 133])
def test_the_builder_gives_as_many_samples_as_are_asked_for(work, monkeypatch, shard_rows, split):
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    documents = [{"text": f"Page {number}. " + "The tide comes in. " * 20} for number in range(400)]
    printed = {}
    result = work.run(documents, "pt", output={"target": "megatron", "shard_rows": shard_rows}, split=split)
    exec(result["load"], printed)  # noqa: S102
    blends = [get_blend_from_list(printed.get(name)) for name in ("data_path", "valid_data_path", "test_data_path")]
    tokenizer = SimpleNamespace(vocab_size=49152, eod=2, pad=0, unique_identifiers={}, special_tokens_dict={})
    resets = {"reset_position_ids": False, "reset_attention_mask": False, "eod_mask_loss": False}
    config = GPTDatasetConfig(1, 512, blend_per_split=blends, tokenizer=tokenizer, path_to_cache="cache", **resets)
    train, held_out, _ = BlendedMegatronDatasetBuilder(GPTDataset, [5000, 50, 0], lambda: True, config).build()
    assert len(train) >= 5000 and len(train[4999]["tokens"]) == 512
    assert len(held_out) >= 50 if split else held_out is None
