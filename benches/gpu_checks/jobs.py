"""The training jobs, each as written for us and for upstream. Both give a step the same tensors."""

import io

import numpy as np
import torch

from gpu_checks import data, models
from gpu_checks.pipelines import ENDLESS, open_dataset
from mds_streaming import Pack
from mds_streaming.transforms import Decode, RandomHorizontalFlip, RandomResizedCrop, Tokenize


class Job:
    def __init__(self, rig):
        self.rig = rig
        is_large = rig.is_gpu and rig.properties.total_memory > 14e9
        #: Those for a large GPU, a small one and the CPU.
        self.batch_size = self.batch_sizes[0 if is_large else 1 if rig.is_gpu else 2]

    def _batches(self, **options):
        dataset = open_dataset(self.folder, self.batch_size)
        return dataset.batches(device=self.rig.device, tensors="torch", steps=ENDLESS, **options)


class ReadyTokens(Job):
    packages, unit, batch_sizes = ["transformers"], "tokens", (16, 4, 1)
    make_step = staticmethod(models.llama)

    def __init__(self, rig):
        super().__init__(rig)
        self.length = data.LENGTH // 2 if rig.is_gpu else 64
        self.units_per_step = self.batch_size * self.length

    @property
    def folder(self):
        return data.token_rows(self.rig)

    def ours(self):
        batches = self._batches(dtypes={"tokens": "int64"})
        return ({"input_ids": batch["tokens"][:, : self.length]} for batch in batches)

    def upstreams_class(self, base):
        length = self.length

        class Tokens(base):
            def __getitem__(self, at):
                ids = super().__getitem__(at)["tokens"][:length]
                return {"input_ids": torch.from_numpy(ids.astype(np.int64))}

        return Tokens


class RawText(ReadyTokens):
    @property
    def folder(self):
        return data.texts(self.rig)

    def ours(self):
        tokenize = Tokenize(f"{self.folder}/tokenizer.json", eos_text=data.END)
        batches = self._batches(transforms={"text": tokenize}, pack=Pack(self.length), count=False)
        return ({"input_ids": batch["input_ids"]} for batch in batches)

    def upstreams_class(self, base):
        from tokenizers import Tokenizer

        tokenizer, length = Tokenizer.from_file(f"{self.folder}/tokenizer.json"), self.length
        end = tokenizer.token_to_id(data.END)

        class Packed(base):
            def __iter__(self):
                ids = []
                for sample in super().__iter__():
                    ids += [*tokenizer.encode_batch_fast([sample["text"]])[0].ids, end]
                    whole = len(ids) - len(ids) % length
                    for row in torch.from_numpy(np.array(ids[:whole], np.int64)).view(-1, length):
                        yield {"input_ids": row}
                    del ids[:whole]

        return Packed


class Photos(Job):
    packages, unit, batch_sizes = ["torchvision", "PIL"], "images", (128, 32, 2)
    make_step = staticmethod(models.resnet)

    def __init__(self, rig):
        super().__init__(rig)
        self.side = 224 if rig.is_gpu else 32
        self.units_per_step = self.batch_size

    @property
    def folder(self):
        return data.photos(self.rig)

    def ours(self):
        augment = [Decode(), RandomResizedCrop(self.side), RandomHorizontalFlip()]
        return self._batches(transforms={"image": augment})

    def upstreams_class(self, base):
        from PIL import Image
        from torchvision import transforms

        geometry = [transforms.RandomResizedCrop(self.side), transforms.RandomHorizontalFlip()]
        augment = transforms.Compose([*geometry, transforms.PILToTensor()])

        class Images(base):
            def __getitem__(self, at):
                sample = super().__getitem__(at)
                image = augment(Image.open(io.BytesIO(sample["image"])))
                return {"image": image, "label": sample["label"]}

        return Images
