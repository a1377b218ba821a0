# Every two replies whose scores lie at least a point apart make a pair.
input: samples/jobs/scored.jsonl
tokenizer: samples/tokenizer
processor:
  dpo: {from: completions, text: response, score: overall_score, pairs: all, min_margin: 1}
output: {path: out/dpo_scores, keep: [id, score_chosen, score_rejected]}
