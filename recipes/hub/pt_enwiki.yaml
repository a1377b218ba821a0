input: hf://datasets/Blaze7451/enwiki_structured_content
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor:
  pt: {separator: <|endoftext|>}
max_length: 4096
pack: concat
output: out/pt_enwiki
