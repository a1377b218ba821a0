input: hf://datasets/shjwudp/chinese-c4
tokenizer: Qwen/Qwen2.5-7B-Instruct
processor:
  pt: {separator: <|endoftext|>}
max_length: 4096
pack: concat
output: out/pt_chinese_c4
