"""Development tools: seeded checkpoints, checks against transformers, and benchmarks."""
