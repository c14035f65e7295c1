"""Training steps of models with random weights. Each takes a batch, and gives its loss."""

import torch

from gpu_checks.data import CLASSES, VOCABULARY


def _step_of(rig, optimizer, loss_of):
    has_bfloat16 = not rig.is_gpu or rig.properties.major >= 8
    dtype = torch.bfloat16 if has_bfloat16 else torch.float16
    scaler = torch.amp.GradScaler(rig.device.type, enabled=not has_bfloat16)

    def step(batch):
        with torch.autocast(rig.device.type, dtype, enabled=rig.is_gpu):
            loss = loss_of(batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        # This waits for the GPU, as a trainer that logs its loss does.
        return loss.item()

    return step


def llama(rig):
    """For a GPU it has 34 million parameters."""
    from transformers import LlamaConfig, LlamaForCausalLM

    width, layers = (512, 8) if rig.is_gpu else (64, 1)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        use_cache=False,
    )
    model = LlamaForCausalLM(config).to(rig.device)

    def loss_of(batch):
        return model(input_ids=batch["input_ids"], labels=batch["input_ids"]).loss

    return _step_of(rig, torch.optim.AdamW(model.parameters(), 1e-4, fused=rig.is_gpu), loss_of)


def resnet(rig):
    """It takes bytes and scales them on the device, which leaves any loader the least to do."""
    from torchvision.models import resnet18, resnet50

    model = (resnet50 if rig.is_gpu else resnet18)(num_classes=CLASSES)
    model = model.to(rig.device, memory_format=torch.channels_last)

    def loss_of(batch):
        images = batch["image"].contiguous(memory_format=torch.channels_last) / 127.5 - 1
        return torch.nn.functional.cross_entropy(model(images), batch["label"])

    return _step_of(rig, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), loss_of)
