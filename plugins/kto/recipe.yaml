# Build first, from the top of the repository: cargo build --release -p kto
plugins: [../../target/release/kto]
input: ../../recipes/samples/feedback.jsonl
tokenizer: ../../recipes/samples/tokenizer
processor: kto
output: out/kto
