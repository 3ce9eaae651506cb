"""The rows of `tests/bench.py`."""
