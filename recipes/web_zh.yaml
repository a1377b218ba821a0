# Chinese pages to Megatron shards, by FineWeb-2's rules. Conversion comes first, so that one word list serves both scripts.
input: samples/web/pages_zh.jsonl
steps:
  - extract
  - language: {keep: zh, min_score: 0.65}
  - chinese: simplified
  - blocklist: {words: samples/web/blocked_words.txt}
  - quality: fineweb2_zh
  - redact
dedup: near
tokenizer: samples/tokenizer
processor: pt
output: {path: out/web_zh, format: megatron}
