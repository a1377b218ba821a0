# Prompts for PPO, GRPO or RLOO, with the answer passed on to the reward function.
input: samples/questions.jsonl
tokenizer: samples/tokenizer
processor: ppo
output: out/ppo
