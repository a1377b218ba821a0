# Fine-tuning on conversations in Belle's shape. Only the replies are trained.
input: samples/belle.jsonl
tokenizer: samples/tokenizer
processor: sft
output: out/belle
