"""Data sets and files for upstream's tests."""

import json
import shutil

from tests.common.datasets import NumberAndSayDataset, SequenceDataset, write_mds_dataset


def convert_to_mds(out_root, dataset_name, num_samples=117, offset=0, size_limit=256, **options):
    samples = {
        "sequencedataset": SequenceDataset(num_samples, offset=offset),
        "numberandsaydataset": NumberAndSayDataset(num_samples),
    }[dataset_name]
    columns = dict(zip(samples.column_names, samples.column_encodings, strict=True))
    write_mds_dataset(out_root, columns, samples, size_limit, **options)


def get_config_in_bytes(format, size_limit, names, encodings, sizes):
    columns = {"column_names": names, "column_encodings": encodings, "column_sizes": sizes}
    rest = {"compression": None, "format": format, "hashes": [], "size_limit": size_limit}
    return json.dumps({**columns, **rest, "version": 2}, sort_keys=True).encode()


def copy_all_files(source, destination):
    shutil.copytree(source, destination, dirs_exist_ok=True)
