# Fine-tuning on tool calls and reasoning. Tool results are not trained.
input: samples/tools.jsonl
tokenizer: samples/tokenizer
processor: sft
output: out/tools
