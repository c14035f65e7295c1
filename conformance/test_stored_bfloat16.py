"""Upstream reads the `bfloat16` tensors that we store, as safetensors files."""

import safetensors.torch
import torch

from mds_streaming import MDSWriter


def test_upstream_reads_them(oracle, tmp_path):
    tensors = [torch.randn(shape).bfloat16() for shape in [(), (0,), (4, 3, 5)]]
    with MDSWriter(out=tmp_path, columns={"z": "ndarray:bfloat16"}) as writer:
        for tensor in tensors:
            writer.write({"z": tensor})
    for sample, tensor in zip(oracle.read(local=str(tmp_path)), tensors, strict=True):
        read = safetensors.torch.load(sample["z"])["mds.bfloat16"]
        torch.testing.assert_close(read, tensor, rtol=0, atol=0)
