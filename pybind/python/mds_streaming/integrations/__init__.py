"""Adapters for other libraries. Each imports its library, so none is loaded until it is used."""
