# Build first, from the top of the repository: cargo build --release -p judge
plugins: [../../target/release/judge]
input: ../../recipes/samples/preferences.jsonl
tokenizer: ../../recipes/samples/tokenizer
processor: judge
output: out/judge
