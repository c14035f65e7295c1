"""Nodes that read from each other's caches."""

import os
import secrets
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mds_streaming import _native
from mds_streaming.dataset.rank import PLACE_ARGUMENTS, group_with_nodes


@dataclass(frozen=True)
class PeerCache:
    """Makes the nodes of a job serve their caches to each other, over HTTP that is not encrypted.

    Args:
        hosts: `HOST:PORT` for each node, in the order of their ranks. Each listens at its own.
        token: A secret that all nodes have, of at least 16 characters.
        node: Which of the hosts this is. Without it, the launcher or the rank tells.
        servers: The addresses of `mds serve`, which are only asked for what they hold.
    """

    hosts: Sequence[str]
    token: str = field(repr=False)
    node: int | None = None
    servers: Sequence[str] = ()

    @classmethod
    def from_torch(cls, port: int = 0, host: str | None = None) -> "PeerCache":
        """Finds the nodes, and makes a token. Every rank of the process group must call this.

        Args:
            port: Where each node listens. Without it, at a free one.
            host: This node's address. Without it, the one by which it reaches `MASTER_ADDR`.
        """
        group = group_with_nodes()
        if group is None:
            raise RuntimeError("`PeerCache.from_torch` needs a live process group")
        (rank, size, per_node), _ = _native.detect_world(dict.fromkeys(PLACE_ARGUMENTS), group)
        told = _native.node_rank()
        node = rank // per_node if told is None else told
        offer = (node, _free_address(host or _own_host(), port), secrets.token_hex())
        offers: list[Any] = [None] * size
        sys.modules["torch.distributed"].all_gather_object(offers, offer)
        by_node = {number: address for number, address, _ in offers}
        return cls(list(by_node.values()), offers[0][2], list(by_node).index(node))

    @classmethod
    def from_slurm(cls, port: int, token: str | None = None) -> "PeerCache":
        """The nodes of this SLURM job. Without `token`, it is read from `MDS_PEER_TOKEN`."""
        hosts, node, token = _native.slurm_peers(port, token)
        return cls(hosts, token, node)


def _own_host() -> str:
    master = os.environ.get("MASTER_ADDR") or socket.gethostname()
    family, kind, _, _, address = socket.getaddrinfo(master, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        # This sends nothing. It only has the kernel choose a route.
        probe.connect(address)
        return str(probe.getsockname()[0])


def _free_address(host: str, port: int) -> str:
    is_v6 = ":" in host
    if not port:
        with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as probe:
            probe.bind((host, 0))
            port = probe.getsockname()[1]
    return f"[{host}]:{port}" if is_v6 else f"{host}:{port}"


def placed_peers(arguments: Mapping[str, Any]) -> PeerCache | None:
    """A data set's `peer_cache`, with its `node`."""
    peers = arguments["peer_cache"]
    if peers is None:
        return None
    if not isinstance(peers, PeerCache):
        raise TypeError(f"`peer_cache` must be a `PeerCache`, but is a {type(peers).__name__}")
    node = peers.node
    place = {name: arguments[name] for name in PLACE_ARGUMENTS}
    if node is None and place["rank"] is None and len(peers.hosts) > 1:
        node = _native.node_rank()
    if node is None:
        (rank, size, _), _ = _native.detect_world(place, group_with_nodes())
        if size < len(peers.hosts):
            raise ValueError(
                f"{size} ranks don't tell which of {len(peers.hosts)} hosts this is: give "
                "`PeerCache` its `node`, or start the process group first"
            )
        node = rank * len(peers.hosts) // size
    return replace(peers, node=node)
