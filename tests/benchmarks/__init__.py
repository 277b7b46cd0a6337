"""Speed, side by side with the tools that people would otherwise use. Run `make benchmarks`."""
