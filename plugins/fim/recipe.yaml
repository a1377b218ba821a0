# Build first, from the top of the repository: cargo build --release -p fim
plugins: [../../target/release/fim]
input: ../../recipes/samples/code.jsonl
tokenizer: ../../recipes/samples/tokenizer
processor:
  fim: {rate: 0.9}
seed: 1
max_length: 256
pack: best_fit
output: out/fim
