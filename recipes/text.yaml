# Cleaning alone: no tokenizer, and JSONL out, five records to a file.
input: samples/documents.jsonl
steps:
  - normalize: [nfc, whitespace, typography]
  - filter: {min_length: 20}
processor: text
output: {path: out/text, shard_rows: 5}
