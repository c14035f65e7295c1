"""A data set's passes over its samples, and the states from which they resume."""
