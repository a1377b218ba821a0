"""Run by test_trainers.py under trl 0.11, with a tokenizer and the printed lines of an rm and a ppo run."""

import math
import sys

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, LlamaForSequenceClassification
from trl import AutoModelForCausalLMWithValueHead, PPOConfig, PPOTrainer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
config = LlamaConfig(**sizes, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, num_labels=1)

names = {"model": LlamaForSequenceClassification(config), "tokenizer": tokenizer}
exec(sys.argv[2], names)  # noqa: S102
assert names["trainer"].state.global_step > 0 and math.isfinite(names["trainer"].state.log_history[-1]["train_loss"])

exec(sys.argv[3], names)  # noqa: S102
trainer = PPOTrainer(
    PPOConfig(batch_size=2, mini_batch_size=2),
    AutoModelForCausalLMWithValueHead.from_pretrained(LlamaForCausalLM(config)),
    tokenizer=tokenizer,
    dataset=names["data"],
    data_collator=lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
)
batch = next(iter(trainer.dataloader))
assert tokenizer.batch_decode(batch["input_ids"]) == batch["query"]
answers = trainer.generate(batch["input_ids"], return_prompt=False, min_new_tokens=4, max_new_tokens=4)
assert math.isfinite(
    trainer.step(batch["input_ids"], answers, [torch.tensor(1.0), torch.tensor(0.0)])["ppo/loss/total"]
)
