# Tagged words.
input: samples/entities.jsonl
tokenizer: samples/tokenizer
processor:
  token_classification: {labels: [O, B-LOC, I-LOC]}
output: out/token_classification
