input: samples/jobs/steps.jsonl
tokenizer: samples/tokenizer
processor: prm
output: out/prm
