# Pretraining: documents joined and cut into full rows.
input: samples/documents.jsonl
tokenizer: samples/tokenizer
processor: pt
max_length: 128
pack: concat
output: out/pt
