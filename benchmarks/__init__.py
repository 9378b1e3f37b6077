"""CPU against CUDA against the peers. Run `python -m benchmarks --help`."""
