"""LLaMA-Factory takes a step from `tokenized_path`. It needs an environment of its own, so it is run by name:

uv run --no-project --with llamafactory==0.9.5,pytest pytest THIS_FILE
"""

import json
import math
from pathlib import Path

import pytest
import yaml
from conftest import SMOLLM, tiny
from llamafactory.train.tuner import run_exp
from transformers import AutoTokenizer, LlamaForCausalLM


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
