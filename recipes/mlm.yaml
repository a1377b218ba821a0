# Masked language modelling.
input: samples/documents.jsonl
tokenizer: samples/tokenizer
processor: mlm
max_length: 128
output: out/mlm
