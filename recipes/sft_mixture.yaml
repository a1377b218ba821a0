# A mixture by records, in the style of Tulu: some of one set, all of another twice, and each row's origin beside it.
input:
  - {name: chat, path: samples/belle.jsonl, sample: 5}
  - {name: tools, path: samples/tools.jsonl, repeat: 2}
  - {name: feedback, path: samples/feedback.jsonl, steps: [filter: {name: bad_reply, when: label}]}
tokenizer: samples/tokenizer
processor: sft
dedup: exact
split: {validation: 2}
shuffle: true
max_length: 1024
overflow: turns
output: {path: out/sft_mixture, keep: [$input, $file, $line]}
