# An encoder-decoder's sources and targets.
input: samples/translations.jsonl
tokenizer: samples/tokenizer
processor: seq2seq
output: out/seq2seq
