"""Functions that give `bfloat16`, which numpy lacks."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from documents import open_rank, write
from mds_streaming import Pad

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
