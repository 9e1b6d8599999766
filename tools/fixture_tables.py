"""Prints the page of fixtures: `python tools/fixture_tables.py > docs/fixtures.md`."""

# ruff: noqa: E501

from collections.abc import Iterable, Sequence

from combinations import NamedDistribution, NamedObject
from combinations._run import _requirements
from strategies import strategy_combinations

PAGE = """\
# Fixtures

<!-- Written by tools/fixture_tables.py. Edit that, or the registry. -->

All of these are in `strategies.strategy_combinations`. A fixture's label is its `repr`, and goes
into test names.

## Strategies

Under any key, a strategy fixture reaches the test as a new strategy of the case's backend, built
inside the mode. It is of the V1 class while V2 behaviour is disabled, where there is one. Without
what it needs, the case skips and says why; the `simulate` and `require`
[options](options-and-reports.md) change that. Devices are those of one process.

{strategies}

`parameter_server_strategy_fn(name, num_workers, num_ps, required_gpus=0, variable_partitioner=...)`
makes more. The two `on_worker_1` fixtures build with no cluster up, and need one to run.

Fixtures reserve their own virtual CPUs. For more, call `set_virtual_cpus_to_at_least(n)` before
the framework starts: afterwards it raises `RuntimeError` if there are fewer.

## Any size or mesh

`topology(processes=1, devices=None, *, device_type="cpu", mesh=None, nodes=1, name=None)` makes a strategy
fixture with a replica on each device of each process. On PyTorch each replica is a rank.

```python
import combinations
from strategies import types
from strategies.strategy_combinations import combine, generate, topology


@generate(combine(strategy=[topology(devices=3), topology(3), topology(2, 4)]))
def test_sum(strategy: types.Strategy):
    total = strategy.reduce("SUM", strategy.run(lambda: 1), axis=None)
    assert int(total) == strategy.num_replicas_in_sync


@generate(combine(world=topology(3)))
def test_a_topology_is_optional_in_the_signature():
    assert combinations.process_count() == 3
```

| argument | meaning |
|---|---|
| `processes` | at most 128 |
| `devices` | those of one process, at most 1,024. By default 1, or what `mesh` needs |
| `device_type` | `"cpu"`, `"gpu"` or `"tpu"`. TensorFlow runs a TPU only through the `tpu_strategy` fixtures |
| `mesh` | the size of each axis by name, over all processes: `{{"data": 2, "model": 4}}`. The last varies fastest. `strategy.mesh` is then a [JAX `Mesh`](jax.md#meshes) or a PyTorch `DeviceMesh`. NumPy and TensorFlow skip |
| `nodes` | how many [machines](races.md#nodes) the processes seem to be on |
| `name` | its label. By default, such as `Topology2x4CPU_data2_model4` |

Fixtures with the same processes and devices share warm workers, whatever their meshes and names.
`help(fixture)` gives any fixture's devices and processes. Its `run` and `start` call a function in
those processes, for [several topologies in one test](several-topologies.md).

`strategies.types` has `Strategy`, `JaxStrategy` and `TorchStrategy`, so that a type checker knows
the strategy's members.

## Optimizers

Calling one builds a new optimizer of the case's backend. Any setting that is not listed has the
default of its reference: `tf.compat.v1.train` for v1, `tf_keras.optimizers.legacy` for keras.
A test that uses [Keras 3](keras.md#optimizers) gets one of its optimizers.

{optimizers}

## Backends

`numpy_backend`, `tensorflow_backend`, `jax_backend` and `torch_backend` each put a case on that
backend, under any key. A test that names the key gets an object with a `name`.

## Groups

{groups}

## Ready matrices

Each is a function with no arguments. Strategies are under the key `distribution`, and optimizers
under `optimizer_fn`.

{matrices}"""


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def describe_strategy(fixture: NamedDistribution) -> list[str]:
    topology = _requirements.topology_of(fixture)
    needs = _requirements.of_distribution(fixture)
    jobs = topology.cluster.jobs if topology.cluster.is_multi_process else {}
    notes = {
        "no `merge_call`": not topology.merge_call,
        f"V1 `steps_per_run` {topology.steps_per_run}": topology.kind == "tpu",
        "packed variables": topology.packed_variables,
        "SPMD": topology.spmd,
        "not in XLA tests": fixture.no_xla,
    }
    wanted = {
        f"{needs.gpus} GPU": needs.gpus and not needs.physical_gpus,
        f"{needs.physical_gpus} physical GPU": needs.physical_gpus,
        "Cloud TPU" if needs.cloud_tpu else "TPU": needs.tpu,
    }
    return [
        " ".join(topology.devices),
        " + ".join(f"{size} {job}" for job, size in jobs.items()),
        *(", ".join(text for text, holds in each.items() if holds) for each in (wanted, notes)),
    ]


def describe_optimizer(fixture: NamedObject) -> list[str]:
    spec = fixture._obj.args[0]
    return [spec.family, ", ".join(f"{name} {value:g}" for name, value in spec.settings.items())]


def page() -> str:
    public = {f"`{n}`": getattr(strategy_combinations, n) for n in strategy_combinations.__all__}

    def those(kind: type) -> list[tuple[str, object]]:
        return [(name, value) for name, value in public.items() if isinstance(value, kind)]

    matrices = {
        n: v for n, v in public.items() if getattr(v, "__module__", "").endswith("matrices")
    }
    return PAGE.format(
        strategies=table(
            ["name", "label", "devices", "processes", "needs", "notes"],
            ([name, value, *describe_strategy(value)] for name, value in those(NamedDistribution)),
        ),
        optimizers=table(
            ["name", "label", "reference", "settings"],
            ([name, value, *describe_optimizer(value)] for name, value in those(NamedObject)),
        ),
        groups=table(
            ["name", "members"], ([name, ", ".join(map(str, value))] for name, value in those(list))
        ),
        matrices=table(
            ["name", "cases", "gives"],
            ([name, len(value()), value.__doc__] for name, value in matrices.items()),
        ),
    )


if __name__ == "__main__":
    print(page())
