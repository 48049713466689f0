"""What the tests and benchmarks outside Cargo share: one launcher of the proxy, and one mock site. See README.md."""
