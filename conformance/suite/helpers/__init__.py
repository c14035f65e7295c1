"""What upstream's test files import as `tests`."""
