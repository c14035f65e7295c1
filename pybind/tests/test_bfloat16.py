"""`bfloat16`, which numpy lacks: from functions, and stored."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from documents import open_rank, write
from mds_streaming import (
    Bucket,
    MDSWriter,
    Pad,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
    derive,
)

#: Every number of the type, with infinities and each kind of NaN.
BITS = torch.arange(-(1 << 15), 1 << 15).to(torch.int16).reshape(4, 128, 128)


def latents(number):
    return BITS[number].view(torch.bfloat16).T


def shortened(number):
    return latents(number)[number:]


def first_batch(folder, function, **options):
    write(folder / "ids", {"z": "int"}, ({"z": number} for number in range(4)))
    return next(open_rank(folder / "ids", 4).batches(transforms={"z": function}, **options))


def assert_same_bits(ours, theirs):
    assert ours.dtype == torch.bfloat16
    assert torch.equal(ours.view(torch.int16), theirs.view(torch.int16))


@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"dtypes": {"z": "bfloat16"}}])
def test_every_bit_reaches_the_batch(options, tmp_path):
    batch = first_batch(tmp_path, latents, tensors="torch", **options)
    assert_same_bits(batch["z"], BITS.transpose(1, 2))


def test_rows_are_padded_and_keep_their_bits(tmp_path):
    batch = first_batch(tmp_path, shortened, tensors="torch", pad={"z": Pad()})
    rows = [shortened(number).view(torch.int16) for number in range(4)]
    assert_same_bits(batch["z"], pad_sequence(rows, batch_first=True))


def test_a_scalar_that_needs_gradients_is_a_number_too(tmp_path):
    def scalar(number):
        return torch.tensor(number, dtype=torch.bfloat16, requires_grad=True)

    batch = first_batch(tmp_path, scalar, tensors="torch")
    assert_same_bits(batch["z"], torch.arange(4).bfloat16())


def test_numpy_needs_a_cast(tmp_path):
    with pytest.raises(ValueError, match=r"numpy has no bfloat16.*cast 'z'"):
        first_batch(tmp_path / "plain", latents)
    batch = first_batch(tmp_path / "cast", latents, dtypes={"z": "float32"})
    expected = BITS.transpose(1, 2).view(torch.bfloat16).float()
    torch.testing.assert_close(
        torch.from_numpy(batch["z"]), expected, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("encoding", ["ndarray:bfloat16", "ndarray:bfloat16:128,128", "bytes"])
def test_stored_tensors_come_back_bit_for_bit(tmp_path, encoding):
    folder = write(tmp_path, {"z": encoding}, ({"z": latents(at)} for at in range(4)), "1mb")
    expected = torch.stack([latents(at) for at in range(4)])
    dataset = open_rank(folder, 4)
    assert_same_bits(dataset[2]["z"], expected[2])
    assert_same_bits(torch.stack([sample["z"] for sample in dataset]), expected)
    for options in [{}, {"bucket": Bucket(2, by="z")}, {"transforms": {"z": torch.clone}}]:
        assert_same_bits(next(dataset.batches(tensors="torch", **options))["z"], expected)
    for options in [{}, {"num_workers": 1}]:
        loader = StreamingDataLoader(dataset, batch_size=4, **options)
        assert_same_bits(next(iter(loader))["z"], expected)
    floats = next(dataset.batches(dtypes={"z": "float32"}))["z"]
    torch.testing.assert_close(torch.from_numpy(floats), expected.float(), equal_nan=True)
    with pytest.raises(ValueError, match="numpy has no bfloat16"):
        next(dataset.batches())


def test_derived_latents_are_joined_padded_and_bucketed(tmp_path):
    def encode(batch):
        return {"z": [shortened(id % 2) for id in batch["id"]]}

    base = write(tmp_path / "ids", {"id": "int"}, ({"id": at} for at in range(4)))
    derive(open_rank(base, 4), encode, out=tmp_path / "z", columns={"z": "ndarray:bfloat16"})
    stream = Stream(local=base, join=[Stream(local=tmp_path / "z")])
    dataset = StreamingDataset(streams=[stream], batch_size=2)
    batches = list(dataset.batches(tensors="torch", bucket=Bucket(4, by="z")))
    assert [batch["id"].tolist() for batch in batches] == [[0, 2], [1, 3]]
    assert_same_bits(batches[1]["z"][0], shortened(1))
    padded = next(dataset.batches(tensors="torch", pad={"z": Pad()}))["z"]
    assert_same_bits(padded, pad_sequence([shortened(0), shortened(1)], batch_first=True))


@pytest.mark.parametrize(
    ("encoding", "value", "message"),
    [
        ("ndarray:bfloat16", torch.zeros(2), "got torch.float32"),
        ("ndarray:bfloat16", BITS.numpy(), "got int16"),
        ("ndarray:bfloat16:2,2", latents(0), r"shape \[2, 2\]"),
        ("ndarray", latents(0), "ndarray:bfloat16"),
    ],
)
def test_a_writer_refuses_other_types_and_shapes(tmp_path, encoding, value, message):
    writer = MDSWriter(out=tmp_path, columns={"z": encoding})
    with pytest.raises((TypeError, ValueError), match=message):
        writer.write({"z": value})
