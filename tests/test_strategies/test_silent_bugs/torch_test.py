"""Silent bugs on PyTorch, and correct programs that round in awkward ways."""

import contextlib
import unittest
import warnings

from absl.testing import absltest, parameterized

import combinations
from combinations import record
from strategies import strategy_combinations as fixtures
from tests import frameworks
from tests.test_strategies.test_silent_bugs import catalogue
from tests.test_strategies.test_silent_bugs.catalogue import bug

torch = frameworks.need("torch")
dist, nn = torch.distributed, torch.nn


def share(tensor, dim=0):
    return tensor.tensor_split(dist.get_world_size(), dim)[dist.get_rank()]


def summed(tensor):
    total = tensor.detach().clone()
    dist.all_reduce(total)
    return total


def gathered(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor.detach())
    return parts


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Tanh(), nn.Linear(6, 2))


def backward(model, features):
    model(features).square().mean().backward()


def gradients(model):
    return {name: each.grad for name, each in model.named_parameters()}


@bug("{n}.00 times the reference, which is the number of replicas")
def sum_for_a_mean_in_bfloat16(strategy, broken):
    model = network().bfloat16()
    backward(model, share(torch.randn(12, 4).bfloat16()))
    divisor = 1 if broken else dist.get_world_size()
    record("grads", {name: summed(each) / divisor for name, each in gradients(model).items()})


@bug(r"ranks disagree with each other: their mean matches.*\n.*5 of 6 leaves match")
def one_weight_is_never_reduced(strategy, broken):
    model = network()
    backward(model, share(torch.randn(12, 4)))
    for name, each in model.named_parameters():
        if not (broken and name == "1.weight"):
            each.grad = summed(each.grad) / dist.get_world_size()
    record("grads", gradients(model))


@bug("ranks disagree with each other")
def no_sync_covers_the_last_microbatch(strategy, broken):
    model = nn.parallel.DistributedDataParallel(network())
    for index, batch in enumerate(torch.randn(2, 6, 4)):
        with model.no_sync() if broken or index == 0 else contextlib.nullcontext():
            backward(model, share(batch))
    record("grads", gradients(model))


@bug("rounded to float16")
def gradients_sent_in_half_precision(strategy, broken):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    model = nn.parallel.DistributedDataParallel(network())
    hook = default_hooks.fp16_compress_hook if broken else default_hooks.allreduce_hook
    model.register_comm_hook(None, hook)
    backward(model, share(torch.randn(12, 4)))
    record("grads", gradients(model))


@bug("ranks drew different random numbers")
def weights_are_not_broadcast(strategy, broken):
    model = network()
    if not broken:
        for each in model.parameters():
            dist.broadcast(each.data, 0)
    record("weights", model.state_dict())


@bug("'mean error' differs")
def the_sampler_pads_an_evaluation_set(strategy, broken):
    errors = torch.rand(7)
    own = errors[list(torch.utils.data.DistributedSampler(errors, shuffle=False))]
    own = own if broken else share(errors)
    record("mean error", (summed(own.sum()) / summed(torch.tensor(len(own)))).item())


@bug("the same rows in another order")
def predictions_gathered_from_a_strided_sampler(strategy, broken):
    model, features = network(), torch.randn(12, 4)
    own = list(torch.utils.data.DistributedSampler(features, shuffle=False))
    parts = gathered(model(features[own]))
    record("predictions", torch.cat(parts) if broken else torch.stack(parts, 1).flatten(0, 1))


@bug("one over the number of replicas")
def all_gather_drops_the_gradient(strategy, broken):
    model = nn.parallel.DistributedDataParallel(network())
    own = model(share(torch.randn(12, 4)))
    parts = gathered(own)
    parts[dist.get_rank()] = own
    embeddings = torch.cat(parts)
    loss = nn.functional.cross_entropy(embeddings @ embeddings.T, torch.arange(12))
    # Each rank differentiates only its own rows, and DDP then takes a mean of what should be added.
    (loss * (1 if broken else dist.get_world_size())).backward()
    record("grads", gradients(model))


@bug("'output' differs")
def row_parallel_bias_added_on_every_rank(strategy, broken):
    torch.manual_seed(0)
    layer, features = nn.Linear(6, 3), torch.randn(4, 6)
    partial = share(features, 1) @ share(layer.weight, 1).T
    record("output", summed(partial + layer.bias) if broken else summed(partial) + layer.bias)


@bug("'clipped' differs")
def shards_clipped_by_their_own_norm(strategy, broken):
    shard = share(torch.randn(11))
    squares = shard.square().sum()
    record("clipped", shard / (squares if broken else summed(squares)).sqrt(), ranks="concat")


@bug("NaN on rank [12]")
def mean_over_a_rank_with_only_padding(strategy, broken):
    losses, is_real = share(torch.rand(6)), share(torch.tensor([1.0, 1, 1, 0, 0, 0]))
    total, count = (losses * is_real).sum(), is_real.sum()
    record("loss", total / count if broken else summed(total) / summed(count))


class Attention(nn.Module):
    """The gradient of its key's bias is zero but for rounding."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        return torch.softmax(self.query(x) @ self.key(x).mT / 4, -1) @ self.value(x)


class Correct(unittest.TestCase):
    @combinations.generate(
        combinations.combine(
            strategy=[fixtures.topology(size) for size in catalogue.SIZES],
            dtype=[torch.float32, torch.bfloat16, torch.float16],
            sharded=[False, True],
            backend=fixtures.torch_backend,
        )
    )
    @combinations.compare_with(strategy=fixtures.one_device_strategy, sharded=False)
    def test_training(self, strategy, dtype, sharded):
        from torch.distributed.fsdp import fully_shard

        inner = nn.Sequential(Attention(), nn.Linear(16, 5), nn.LayerNorm(5)).to(dtype)
        batches = torch.randn(3, 12, 8, 16).to(dtype)
        if sharded:
            model = fully_shard(inner, mesh=strategy.mesh)
            if torch.__version__ < "2.9":  # Its gloo sums, whatever op it is given.
                model.set_force_sum_reduction_for_comms(True)
        else:
            model = nn.parallel.DistributedDataParallel(inner)
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
        for batch in batches:
            optimizer.zero_grad()
            loss = (model(share(batch)) - share(batch)[..., :5]).square().mean()
            loss.backward()
            optimizer.step()
            record("loss", loss, ranks="mean")
            record("grads", gradients(inner))
        record("weights", inner.state_dict())

    @combinations.generate(
        combinations.combine(
            strategy=fixtures.topology(2), mode="graph", backend=fixtures.torch_backend
        )
    )
    @combinations.compare_with(strategy=fixtures.one_device_strategy, mode="eager")
    def test_recording_in_a_compiled_function(self, strategy):
        def step(features):
            record("doubled", features * 2, ranks="concat")
            return features.sum()

        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*Dynamo")
            record("sum", strategy.run(step, [share(torch.rand(4))]), ranks="sum")


class SilentBugsTest(parameterized.TestCase):
    @parameterized.named_parameters(catalogue.entries(globals()))
    def test(self, entry):
        catalogue.check(self, entry, "torch", fixtures.topology)


if __name__ == "__main__":
    absltest.main()
