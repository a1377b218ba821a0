# A reward model's pairs.
input: samples/preferences.jsonl
tokenizer: samples/tokenizer
processor: rm
output: out/rm
