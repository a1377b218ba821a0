"""TRL's PRMTrainer, which later versions have dropped, makes the same rows and takes a step on ours:

uv run --no-project --with trl==0.25.1,'transformers<5',pytest pytest THIS_FILE
"""

import math

import datasets
import pytest
from conftest import SAMPLES, read_jsonl, tiny
from transformers import AutoTokenizer, LlamaForTokenClassification
from trl import PRMConfig, PRMTrainer


@pytest.mark.parametrize("last_step_only", [False, True])
def test_the_rows_are_those_of_prm_trainer(work, last_step_only):
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>")  # noqa: S106
    args = PRMConfig("run", max_steps=1, bf16=False, report_to="none", train_on_last_step_only=last_step_only)

    def trainer(rows):
        model = tiny(LlamaForTokenClassification, tokenizer, num_labels=2)
        return PRMTrainer(model, args, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer)

    ours = work.rows("jobs/steps.jsonl", {"prm": {"last_step_only": last_step_only}}, "openai-community/gpt2")
    assert ours == trainer(read_jsonl(SAMPLES / "jobs/steps.jsonl")).train_dataset.to_list()
    assert math.isfinite(trainer(ours).train().training_loss)
