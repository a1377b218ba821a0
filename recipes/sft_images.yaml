# Fine-tuning on conversations with images, packed. Each image's tokens are counted from its header.
input: samples/images/chats.jsonl
tokenizer: samples/images/model
processor: sft
max_length: 512
pack: best_fit
output: {path: out/images, images: bytes}
