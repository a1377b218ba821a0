input: hf://datasets/inclusionAI/Ling-Coder-SFT
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor: sft
output: out/sft_ling_coder
