input: hf://datasets/Mxode/Chinese-Instruct/**/*  # every subset; for one, take the glob off and set `subset`
tokenizer: Qwen/Qwen2.5-7B-Instruct
steps:
  - normalize: typography
processor: sft
output: out/sft_chinese_instruct
