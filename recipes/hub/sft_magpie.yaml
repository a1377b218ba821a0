input:
  path: hf://datasets/HuggingFaceTB/Magpie-Pro-300K-Filtered-H4
  split: train_sft
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor: sft
output: out/sft_magpie
