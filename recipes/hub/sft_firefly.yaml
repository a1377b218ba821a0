input: hf://datasets/Mxode/Firefly-1.1M-Rephrased
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor: sft
output: out/sft_firefly
