input: hf://datasets/wenbopan/Chinese-dpo-pairs
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor: dpo
output: out/dpo_chinese_pairs
