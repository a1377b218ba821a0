# verl's agent data, deduplicated, measured and split. Each record comes out as it went in.
input: samples/jobs/agent_tasks.jsonl
tokenizer: samples/tokenizer
processor: ppo
dedup: exact
max_length: 512
split: {validation: 2}
output: {path: out/rl_agent, target: verl}
