"""A mixture's order, written from its specification alone, and by walking where we count."""

import itertools
import math
from collections import Counter
from functools import cache

P = 4_294_967_291
STRIDES = [1589009607, 1760743821, 1674842717, 1159857232, 1159297027, 1675276948, 1761178975]
WORD = 2**64


def derive(key, *numbers):
    for number in numbers:
        key = (key + (number + 1) * 0x9E3779B97F4A7C15) % WORD
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % WORD
        key = (key ^ key >> 27) * 0x94D049BB133111EB % WORD
        key ^= key >> 31
    return key


def shuffled(items, key):
    width = 2 ** math.ceil((max(len(items), 1).bit_length() - 1) / 2)
    height = math.ceil(len(items) / width)

    def moved(place):
        row, column = divmod(place, width)
        for offset in [0, 2]:
            row = (row + ((derive(key, 4 * column + offset) >> 32) * height >> 32)) % height
            column = (column + derive(key, 4 * row + offset + 1)) % width
        place = row * width + column
        return place if place < len(items) else moved(place)

    return [items[moved(place)] for place in range(len(items))]


def stride_for(nodes):
    def unevenness(stride):
        larger, smaller, total = P, stride * nodes % P, 0
        while smaller:
            total += larger // smaller
            larger, smaller = smaller, larger % smaller
        return total

    return min(STRIDES, key=unevenness)


def shares_of(weights):
    return [math.ceil(weight / sum(weights) * P) for weight in weights]


def shares_at(phases, is_ramp, position):
    key = max(key for key in phases if key <= position)
    following = min((key for key in phases if key > position), default=None)
    if not is_ramp or following is None:
        return shares_of(phases[key])
    length = following - key
    stair = (position - key) * 64 // length
    done = math.ceil(stair * length / 64) + math.ceil((stair + 1) * length / 64)
    ends = zip(shares_of(phases[key]), shares_of(phases[following]), strict=True)
    return [(first * (2 * length - done) + last * done) // (2 * length) for first, last in ends]


def first_share(phases, is_ramp, stream):
    shares = [shares_of(weights)[stream] for _, weights in sorted(phases.items())]
    if is_ramp:
        shares = [max(pair) for pair in zip(shares, [*shares[1:], 0], strict=True)]
    return next((share for share in shares if share), 0)


def partition(shards, key, epoch, node, nodes, most_open):
    """One canonical node's samples of one epoch. Each shard is a list of ids."""
    lineup = [(shard[0], sample) for shard in shuffled(shards, derive(key, 0)) for sample in shard]
    draws = Counter(draw % nodes for draw in range(epoch * len(lineup), (epoch + 1) * len(lineup)))
    start = sum(draws[earlier] for earlier in range(node))
    spans = {}
    for shard, sample in lineup[start : start + draws[node]]:
        spans.setdefault(shard, []).append(sample)
    key = derive(key, epoch + 1, node)
    spans = shuffled(list(spans.values()), derive(key, 0))
    spans = [shuffled(span, derive(key, 2 * at + 1)) for at, span in enumerate(spans)]
    count = min(most_open, len(spans))
    windows = [[] for _ in range(len(spans) - count + 1)]
    for at, span in enumerate(spans):
        for number in range(count):
            window = min(max(at + number + 1 - count, 0), len(windows) - 1)
            windows[window] += span[len(span) * number // count : len(span) * (number + 1) // count]
    windows = [shuffled(window, derive(key, 2 * at + 2)) for at, window in enumerate(windows)]
    return [sample for window in windows for sample in window]


def order(streams, phases, is_ramp, caps, nodes, block, seed, count, per_stream=None):
    """The first ids. `streams` has each one's shards, and `caps` each one's epochs or `None`.

    For `per_stream` batching, that argument has the global batch size from each position on.
    """
    sizes = [sum(map(len, shards)) for shards in streams]

    @cache
    def partition_of(stream, epoch, node):
        share = first_share(phases, is_ramp, stream)
        most_open = block * share // P * len(streams[stream]) // sizes[stream] + 1
        key = derive(seed, stream)
        return partition(streams[stream], key, epoch, node, nodes, min(max(most_open, 2), 4096))

    def pick(position, point, last_draws):
        shares = shares_at(phases, is_ramp, position)
        for stream, cap in enumerate(caps):
            quota = math.inf if cap is None else round(cap * 10**6) * sizes[stream] // 10**6
            if last_draws[stream] >= quota:
                shares[stream] = 0
        ends = [sum(shares[: stream + 1]) * P // sum(shares) for stream in range(len(shares))]
        return next(stream for stream, end in enumerate(ends) if point < end)

    def draws_by_position():
        turns = [[0] * len(streams) for _ in range(nodes)]
        for position in itertools.count():
            node = position % nodes
            draws = [turn * nodes + node for turn in turns[node]]
            stream = pick(position, position * stride_for(nodes) % P, draws)
            turns[node][stream] += 1
            yield stream, draws[stream]

    def draws_by_step():
        given, first = [0] * len(streams), 0
        for step in itertools.count():
            size = per_stream[max(key for key in per_stream if key <= first)]
            stream = pick(first, step * stride_for(1) % P, [own + size - 1 for own in given])
            draws = {draw % size: draw for draw in range(given[stream], given[stream] + size)}
            yield from ((stream, draws[position % size]) for position in range(first, first + size))
            given[stream] += size
            first += size

    for stream, draw in itertools.islice(
        draws_by_step() if per_stream else draws_by_position(), count
    ):
        epoch, in_epoch = divmod(draw, sizes[stream])
        yield partition_of(stream, epoch, draw % nodes)[in_epoch // nodes]
