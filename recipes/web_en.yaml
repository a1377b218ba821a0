# English pages to Megatron shards, in FineWeb's order. A crawl goes in the same way: --input 'crawl/*.warc.gz'
input: samples/web/pages_en.jsonl
steps:
  - blocklist: {domains: samples/web/blocked_domains.txt}
  - extract
  - language: {keep: en, min_score: 0.65}
  - quality: fineweb
  - redact
dedup: near
tokenizer: samples/tokenizer
processor: pt
output: {path: out/web_en, format: megatron}
