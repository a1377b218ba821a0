input: hf://datasets/Mxode/Chinese-Instruct/**/*  # every subset; for one, take the glob off and set `subset`
tokenizer: Qwen/Qwen2.5-7B-Instruct
steps:
  - filter: prompt is string and response is string  # some records have a null
  - normalize: typography
processor: sft
output: out/sft_chinese_instruct
