"""Bugs in one seeded random layer of the example Llama. `module` is where each must be placed."""

import random
import unittest
from unittest import mock

import torch.distributed as dist
from torch.distributed.tensor import Partial

import combinations
from examples import torch_llama_test as example
from strategies.strategy_combinations import one_device_strategy
from tools.comparing.planting import around
from tools.comparing.torch_verdicts import BOTH, DDP, FSDP, PIPELINE, TP


def no_all_reduce(module):
    rowwise = example.parallel.RowwiseParallel
    apply = rowwise._apply

    def partial_there(style, own, mesh):
        return apply(rowwise(output_layouts=Partial()) if own is module else style, own, mesh)

    return mock.patch.object(rowwise, "_apply", partial_there)


def stale_weights(module):
    if dist.get_rank() == dist.get_world_size() - 1:
        module.weight.data *= 0.8


def scaled_output(module):
    module.register_forward_hook(lambda module, args, output: output * 1.25)


def wrong_epsilon(module):
    module.variance_epsilon = 1e-3


def wrong_scaling(module):
    module.scaling *= 8


def doubled_backward(module):
    module.register_forward_pre_hook(lambda module, args: 2 * args[0] - args[0].detach())


def unreduced(module):
    return around(
        example.fsdp, "fully_shard", lambda f, x, **k: f(x, ignored_params={module.weight}, **k)
    )


def halved_gradient(module):
    module.weight.register_hook(lambda gradient: gradient / 2)


BUGS = [
    (no_all_reduce, "mlp.down_proj", TP, "float32"),
    (no_all_reduce, "self_attn.o_proj", BOTH, "autocast"),
    (stale_weights, "mlp.up_proj", FSDP, "bfloat16"),
    (scaled_output, "self_attn.v_proj", DDP, "autocast"),
    (scaled_output, "mlp.gate_proj", PIPELINE, "bfloat16"),
    (wrong_epsilon, "input_layernorm", BOTH, "float32"),
    (wrong_scaling, "self_attn", TP, "float32"),
    (doubled_backward, "mlp", PIPELINE, "autocast"),
    (doubled_backward, "mlp.down_proj", FSDP, "fsdp_mixed"),
    (unreduced, "post_attention_layernorm", FSDP, "autocast"),
    (halved_gradient, "self_attn.k_proj", DDP, "bfloat16"),
    (halved_gradient, "mlp.up_proj", PIPELINE, "float32"),
]


def rows():
    for seed, (bug, name, strategy, precision) in enumerate(BUGS):
        layer = random.Random(seed).randrange(example.CONFIG.num_hidden_layers)
        yield from combinations.combine(
            bug=bug.__name__,
            module=f"model.layers.{layer}.{name}",
            strategy=strategy,
            precision=precision,
        )


class Layers(unittest.TestCase):
    @combinations.generate(list(rows()))
    @combinations.compare_with(strategy=one_device_strategy, bug=None, module=None)
    def test(self, strategy, precision, bug, module):
        def planting(parallelize, llama, *args):
            if bug and (patch := globals()[bug](llama.get_submodule(module))):
                with patch:
                    return parallelize(llama, *args)
            return parallelize(llama, *args)

        with around(example, "parallelize", planting), mock.patch.object(example, "STEPS", 2):
            example.train(strategy.mesh, precision)
