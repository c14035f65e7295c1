"""Samples for upstream's tests to write."""

import random

from streaming import MDSWriter


class _Samples:
    """An iterator that can be used once."""

    def __init__(self, size, columns):
        self.size, self._taken = size, 0
        self.column_names, self.column_encodings = list(columns), list(columns.values())
        self.column_sizes = [8 if name == "int" else None for name in self.column_encodings]

    def __len__(self):
        return self.size

    def __iter__(self):
        return self

    def __next__(self):
        if self._taken == self.size:
            raise StopIteration
        self._taken += 1
        return self[self._taken - 1]


class SequenceDataset(_Samples):
    def __init__(self, size=100, column_names=("id", "sample"), offset=0):
        super().__init__(size, dict(zip(column_names, ["str", "int"], strict=True)))
        self.offset = offset

    def __getitem__(self, index):
        return dict(zip(self.column_names, [f"{index:06}", 3 * index + self.offset], strict=True))

    def get_sample_in_bytes(self, index):
        text, number = self[index].values()
        encoded = [text.encode(), number.to_bytes(8, "little", signed=True)]
        return dict(zip(self.column_names, encoded, strict=True))


class NumberAndSayDataset(_Samples):
    DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

    def __init__(self, size=100, seed=987):
        super().__init__(size, {"number": "int", "words": "str"})
        self.seed = seed

    @property
    def seed(self):
        """Setting it starts the samples again."""
        return self._seed

    @seed.setter
    def seed(self, seed):
        self._seed, self._draws, self._taken = seed, random.Random(seed), 0

    def __getitem__(self, _):
        number = self._draws.randrange(-(10**9), 10**9)
        words = ("minus" if sign == "-" else self.DIGITS[int(sign)] for sign in str(number))
        return {"number": number, "words": " ".join(words)}


def write_mds_dataset(out_root, columns, samples, size_limit, compression=None, hashes=None):
    options = {"size_limit": size_limit, "compression": compression, "hashes": hashes}
    with MDSWriter(out=out_root, columns=columns, **options) as writer:
        for sample in samples:
            writer.write(sample)
