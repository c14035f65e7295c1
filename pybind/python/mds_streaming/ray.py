"""The sink and source for Ray Data, under their documented path."""

from mds_streaming.integrations.ray import MDSDatasink, MDSDatasource

__all__ = ["MDSDatasink", "MDSDatasource"]
