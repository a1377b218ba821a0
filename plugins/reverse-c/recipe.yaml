# Build first, from the top of the repository: cc -shared -fPIC -I core/include plugins/reverse-c/reverse.c -o target/libreverse.so
plugins: [../../target/reverse]
input: ../../recipes/samples/documents.jsonl
tokenizer: ../../recipes/samples/tokenizer
processor: reverse
output: out/reverse
