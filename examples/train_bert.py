"""Trains a small BERT on padded batches, which Rust gathers onto the GPU where there is one.

mds convert corpus.txt --format lines --out tokens --tokenizer google-bert/bert-base-uncased \
    --token-type uint16
python examples/train_bert.py tokens
"""

import sys
from itertools import islice

import torch
from transformers import BertConfig, BertForMaskedLM

from mds_streaming import Pad, StreamingDataset

MASK_TOKEN, IGNORED = 103, -100

device = "cuda:0" if torch.cuda.is_available() else "cpu"
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
model = BertForMaskedLM(BertConfig(num_hidden_layers=2, **sizes)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

batches = StreamingDataset(local=sys.argv[1], shuffle=True, batch_size=16).batches(
    pad={"tokens": Pad(max_length=128, multiple_of=8)},
    dtypes={"tokens": torch.int64},
    tensors="torch",
    device=device,
)
for batch in islice(batches, 30):
    tokens, mask = batch["tokens"], batch["attention_mask"]
    hidden = (torch.rand(tokens.shape, device=device) < 0.15) & mask.bool()
    labels = tokens.masked_fill(~hidden, IGNORED)
    loss = model(tokens.masked_fill(hidden, MASK_TOKEN), attention_mask=mask, labels=labels).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"training loss {loss.item():.2f}")
