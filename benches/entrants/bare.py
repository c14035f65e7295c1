"""Tokenizers alone, on documents in memory, with no reading or packing. Each gives token counts."""

import subprocess
import sys
from itertools import cycle

from entrants import CORES
from stores import Flat
from support import installed

#: With less, gigatoken keeps to one core.
BYTES_IN_A_CALL = 4 << 20


def ours(folder, vocabulary, program):
    command = [program, folder, vocabulary.path, str(CORES)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield from map(int, process.stdout)


def groups(folder):
    records, made, size = Flat(folder), [[]], 0
    for at in range(len(records)):
        if size > BYTES_IN_A_CALL:
            made.append([])
            size = 0
        made[-1].append(records[at].decode())
        size += len(made[-1][-1])
    return cycle(made)


def gigatoken(folder, vocabulary):
    import gigatoken

    encode = gigatoken.Tokenizer(vocabulary.path).encode_batch
    return (len(encode(texts).layout.content) for texts in groups(folder))


def fastokens(folder, vocabulary):
    import fastokens

    encode = fastokens.Tokenizer.from_file(vocabulary.path).encode_batch_flat
    return (len(encode(texts)[0]) // 4 for texts in groups(folder))


def tokenizers(folder, vocabulary):
    sys.path.insert(0, installed("tokenizers-1.0"))
    from tokenizers import Tokenizer

    encode = Tokenizer.from_file(vocabulary.path).compile().encode_batch
    return (sum(map(len, encode(texts))) for texts in groups(folder))
