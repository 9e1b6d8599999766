"""Correct random models on PyTorch: five steps of Adam, with accumulation and clipping."""

import random
import unittest

import torch
from torch import nn
from torch.distributed import fsdp

import combinations
from strategies.strategy_combinations import one_device_strategy, topology
from tools.comparing.planting import RANDOM_MODELS

VOCABULARY = 31


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


class Convolution(nn.Conv1d):
    def forward(self, x):
        return super().forward(x.mT).mT


class Experts(nn.Module):
    """Each token goes to one of three."""

    def __init__(self, width):
        super().__init__()
        self.router, self.experts = nn.Linear(width, 3), nn.Linear(width, 3 * width)

    def forward(self, x):
        weights = self.router(x).softmax(-1)
        weights = weights * nn.functional.one_hot(weights.argmax(-1), 3)
        return (self.experts(x).unflatten(-1, (3, -1)) * weights[..., None]).sum(-2).to(x.dtype)


def block(chance, width):
    activation = chance.choice([nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh])()
    kinds = [
        [nn.Linear(width, 2 * width), activation, nn.Linear(2 * width, width)],
        [Attention(width, 2, batch_first=True)],
        [Convolution(width, width, 3, padding=1), activation],
        [Experts(width)],
    ]
    norm = chance.choice([nn.LayerNorm, nn.RMSNorm, nn.Identity])(width)
    return Residual(norm, *chance.choices(kinds, [4, 4, 2, 1])[0])


def train(mesh, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    width = chance.choice([8, 16, 32, 64])
    precision = chance.choice(["float32", "autocast", "bfloat16"])
    blocks = [block(chance, width) for _ in range(chance.randint(1, 4))]
    inner = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY))
    inner.to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
    batches = torch.randint(VOCABULARY, (5, chance.choice([12, 24]), chance.randint(4, 12)))
    is_sharded, microbatches = chance.random() < 0.5, chance.randint(1, 2)
    if mesh.size() == 1:
        model, microbatches = inner, 1
    elif is_sharded:
        model = fsdp.fully_shard(inner, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(inner)
    optimizer = torch.optim.AdamW(inner.parameters(), chance.choice([1e-4, 1e-3, 3e-3]))
    for batch in batches:
        optimizer.zero_grad()
        total = 0.0
        for rows in batch.chunk(mesh.size())[mesh.get_rank()].chunk(microbatches):
            with torch.autocast("cpu", enabled=precision == "autocast"):
                loss = nn.functional.cross_entropy(model(rows[:, :-1]).float().mT, rows[:, 1:])
            (loss / microbatches).backward()
            total += loss.item() / microbatches
        combinations.record("loss", total, ranks="mean")
        combinations.record("gradients", {name: x.grad for name, x in inner.named_parameters()})
        nn.utils.clip_grad_norm_(inner.parameters(), 0.5)
        optimizer.step()
    combinations.record("weights", inner.state_dict())


class Random(unittest.TestCase):
    @combinations.generate(
        combinations.combine(strategy=topology(2), seed=[*RANDOM_MODELS[::2]])
        + combinations.combine(strategy=topology(3), seed=[*RANDOM_MODELS[1::2]])
    )
    @combinations.compare_with(strategy=one_device_strategy)
    def test(self, strategy, seed):
        train(strategy.mesh, seed)
