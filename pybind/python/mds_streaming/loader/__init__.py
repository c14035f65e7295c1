"""`StreamingDataLoader`: its workers, and its state."""
