"""Data sets that older releases of upstream wrote."""

import pickle

import pytest

from mds_streaming import StreamingDataset
from support import installed, result_of, start_python

WRITE = """
    import inspect, json, pickle, sys
    from decimal import Decimal
    import numpy as np, streaming
    from PIL import Image

    def values(n):
        image = Image.new("RGB", (4, 3), (n, 0, 9))
        plain = {"bytes": bytes([n]), "str": f"é{n}", "int": -n, "json": [n, None], "pkl": {n}}
        numbers = {"uint16": np.uint16(n), "float32": np.float32(n), "str_decimal": Decimal(n)}
        return {**plain, **numbers, "pil": image, "png": image, "ndarray": np.array([n])}

    known = streaming.base.format.mds.encodings._encodings
    place = "out" if "out" in inspect.signature(streaming.MDSWriter).parameters else "dirname"
    written = {}
    for kind, names in [("MDS", known), ("JSON", ["str", "int"]), ("CSV", ["str", "int"])]:
        for compression in [None, "zstd:7"]:
            samples = [{k: v for k, v in values(n).items() if k in names} for n in range(200)]
            folder = f"{sys.argv[1]}/{kind}-{compression}"
            options = {"compression": compression, "hashes": ["sha1"], "size_limit": 1500}
            columns = {name: name for name in samples[0]}
            options |= {place: folder, "columns": columns}
            with getattr(streaming, f"{kind}Writer")(**options) as it:
                for sample in samples:
                    it.write(sample)
            written[folder] = samples
    print(json.dumps([streaming.__version__, pickle.dumps(written).hex()]))
"""


def comparable(samples):
    return [{k: v.tobytes() if k in ("pil", "png") else v for k, v in it.items()} for it in samples]


@pytest.mark.parametrize("version", ["0.1.2", "0.4.1", "0.7.6"])
def test_every_sample_is_read(tmp_path, version):
    variables = {"PYTHONPATH": installed(f"streaming-{version}")}
    found_version, written = result_of(start_python(WRITE, tmp_path, env=variables))
    written = pickle.loads(bytes.fromhex(written))
    assert (found_version, len(written)) == (version, 6)
    for folder, samples in written.items():
        options = {"validate_hash": "sha1", "allow_unsafe_types": True, "batch_size": 1}
        dataset = StreamingDataset(remote=folder, local=f"{folder}-cache", **options)
        assert comparable(dataset) == comparable(samples)
