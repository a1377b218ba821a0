input:
  path: hf://datasets/HuggingFaceFW/fineweb
  subset: sample-10BT
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor:
  pt: {separator: <|endoftext|>}
max_length: 4096
pack: concat
output: out/pt_fineweb
