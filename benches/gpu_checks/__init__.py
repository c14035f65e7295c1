"""The parts of `gpu.py`. Each module that has `TASKS` gives some rows of its tables."""
