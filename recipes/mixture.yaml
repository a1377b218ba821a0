# Documents and conversations in one shuffled, packed set, three tokens to one.
input:
  - {path: samples/documents.jsonl, processor: pt, weight: 3}
  - {path: samples/belle.jsonl, processor: sft, weight: 1}
tokenizer: samples/tokenizer
dedup: near
mix: {tokens: 20k}
shuffle: true
max_length: 512
pack: best_fit
output: out/mixture
