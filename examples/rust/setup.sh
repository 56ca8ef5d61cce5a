backtalk build -- cargo build --release --target-dir target
