# Preference pairs, as the text that DPOTrainer takes.
input: samples/preferences.jsonl
tokenizer: samples/tokenizer
processor: dpo
output: out/dpo
