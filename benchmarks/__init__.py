"""dshd beside its peers. Run `python -m benchmarks`."""
