input: hf://datasets/BelleGroup/train_3.5M_CN
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor: sft
output: out/sft_belle
