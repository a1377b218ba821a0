input: samples/feedback.jsonl
tokenizer: samples/tokenizer
processor: kto
output: out/kto
