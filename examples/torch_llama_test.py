"""A Hugging Face Llama under each kind of parallelism, in each precision, against one device.

Five steps of Adam, with accumulation and clipping. The test gives no tolerance: it is measured.
The names of a mesh's axes say how the model is split. The reference has none of these names.
"""

import unittest

from absl.testing import absltest

import combinations
from strategies.strategy_combinations import one_device_strategy, topology

try:
    import torch
    import torch.distributed as dist
    from torch.distributed import fsdp, pipelining
    from torch.distributed.tensor import DTensor, parallel
    from transformers import LlamaConfig, LlamaForCausalLM
except ModuleNotFoundError:
    raise unittest.SkipTest("This example needs the 'torch' extra and transformers.") from None

CONFIG = LlamaConfig(
    vocab_size=96,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=4,
    num_attention_heads=4,
    use_cache=False,
)
STEPS, MICROBATCHES, ROWS, TOKENS = 5, 2, 12, 9
BY_ROW = ["self_attn.o_proj", "mlp.down_proj"]
BY_COLUMN = [*(f"self_attn.{x}_proj" for x in "qkv"), "mlp.gate_proj", "mlp.up_proj"]


class Skipped(torch.nn.Module):
    """Stands for a layer that another stage of the pipeline has."""

    def forward(self, hidden, *args, **kwargs):
        return hidden


class Stage(torch.nn.Module):
    """The layers of a Llama that one rank of a pipeline runs."""

    def __init__(self, llama, index, count):
        super().__init__()
        self.llama, self.is_first = llama, index == 0
        layers = llama.model.layers
        for number in range(len(layers)):
            if number * count // len(layers) != index:
                layers[number] = Skipped()
        if index > 0:
            llama.model.embed_tokens = None
        if index < count - 1:
            llama.model.norm, llama.lm_head = Skipped(), Skipped()

    def forward(self, x):
        return (self.llama(x) if self.is_first else self.llama(inputs_embeds=x)).logits


def loss_of(logits, labels):
    return torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


def share_of(batch, mesh):
    """Returns this rank's rows."""
    for axis in {"ddp", "fsdp"}.intersection(mesh.mesh_dim_names):
        batch = batch.chunk(mesh[axis].size())[mesh[axis].get_local_rank()]
    return batch


def parallelize(llama, mesh, precision):
    """Splits the model, and returns a function that leaves a batch's gradients in it."""
    axes, model = mesh.mesh_dim_names, llama
    if "tp" in axes:
        plan = {name: parallel.RowwiseParallel() for name in BY_ROW}
        plan |= {name: parallel.ColwiseParallel() for name in BY_COLUMN}
        for layer in llama.model.layers:
            parallel.parallelize_module(layer, mesh["tp"], plan)
    if "fsdp" in axes or precision == "fsdp_mixed":
        dtype = torch.bfloat16 if precision == "fsdp_mixed" else None
        policy = fsdp.MixedPrecisionPolicy(param_dtype=dtype)
        for module in (*llama.model.layers, llama):
            fsdp.fully_shard(
                module, mesh=mesh["fsdp"] if "fsdp" in axes else mesh, mp_policy=policy
            )
            if torch.__version__ < "2.9":  # On CPUs it would sum the gradients, and not average.
                module.set_force_sum_reduction_for_comms(True)
    if "ddp" in axes:
        model = torch.nn.parallel.DistributedDataParallel(llama)
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast")

    def accumulate(batch):
        losses = []
        for rows in share_of(batch, mesh).chunk(MICROBATCHES):
            with autocast:
                losses.append(loss_of(model(rows[:, :-1]).logits, rows[:, 1:]))
            (losses[-1] / MICROBATCHES).backward()
        combinations.record("loss", torch.stack(losses).mean(), ranks="mean")

    def pipeline(batch):
        losses = []
        inputs = [batch[:, :-1].contiguous()] if stage.is_first else []
        schedule.step(*inputs, target=batch[:, 1:], losses=losses)
        if losses:  # Only the last stage has any.
            combinations.record("loss", torch.stack(losses).mean(), ranks="merge")

    if "pp" not in axes:
        return accumulate
    stage, place = Stage(llama, mesh.get_rank(), mesh.size()), (mesh.get_rank(), mesh.size())
    stage.forward = autocast(stage.forward)
    schedule = pipelining.ScheduleGPipe(
        pipelining.PipelineStage(stage, *place, torch.device("cpu")), MICROBATCHES, loss_of
    )
    return pipeline


def norm_of(gradients, mesh):
    wholes = [each.full_tensor() if isinstance(each, DTensor) else each for each in gradients]
    squares = sum(each.float().square().sum() for each in wholes)
    if "pp" in mesh.mesh_dim_names:
        dist.all_reduce(squares)
    return squares.sqrt()


def train(mesh, precision):
    torch.manual_seed(0)
    llama = LlamaForCausalLM(CONFIG).to(torch.bfloat16 if precision == "bfloat16" else torch.float)
    batches = torch.randint(CONFIG.vocab_size, (STEPS, ROWS, TOKENS))
    backward = parallelize(llama, mesh, precision)
    optimizer = torch.optim.AdamW(llama.parameters(), 1e-3, foreach=False)
    for batch in batches:
        optimizer.zero_grad()
        backward(batch)
        gradients = {name: each.grad for name, each in llama.named_parameters()}
        # Clipping and Adam erase a wrong scale, so the gradients are recorded before either.
        combinations.record("gradients", gradients, ranks="merge")
        scale = min(1.0, 0.5 / norm_of(gradients.values(), mesh).item())
        for each in gradients.values():
            each.mul_(scale)
        combinations.record("clipped", gradients, ranks="merge")
        optimizer.step()
    combinations.record("weights", dict(llama.named_parameters()), ranks="merge")


MESHES = [topology(2, mesh={axis: 2}) for axis in ("ddp", "fsdp", "tp", "pp")]


class LlamaTest(absltest.TestCase):
    @combinations.generate(combinations.combine(strategy=MESHES, precision="autocast"))
    @combinations.compare_with(strategy=one_device_strategy)
    def test_trains_as_on_one_device(self, strategy, precision):
        train(strategy.mesh, precision)


if __name__ == "__main__":
    absltest.main()
