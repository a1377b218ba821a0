"""Megatron's own reader on our files. It needs an older torch than the suite has, so it is run by name:

uv run --no-project --with megatron-core==0.16.1,torch==2.9.1,setuptools,datasets,transformers,pytest pytest THIS_FILE
"""

import numpy as np
import pytest
from conftest import SAMPLES, SMOLLM, read_jsonl
from megatron.core.datasets.indexed_dataset import IndexedDataset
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
