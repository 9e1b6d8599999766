"""Every private name of PyTorch that the backend and the reader of tensors use.

Reading a tensor needs neither a recent torch nor one built for `torch.distributed`, so each name
is looked up only when it is used, after a `check` for that purpose.
"""

import contextlib
import contextvars
import datetime
import functools
import importlib
import inspect
import itertools
import sys
import traceback
import unittest
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, ClassVar, TypeVar

import torch
import torch.distributed as dist

from combinations.backend import require_names

__tracebackhide__ = True

_C10D = "torch.distributed.distributed_c10d"
_HARNESS = "torch.testing._internal.common_distributed"
_OF_CALLS = f"""
    torch._C:{{_dispatch_get_all_op_names,_dispatch_keyset_full_after,DispatchKey.BackendSelect}}
    torch._C:_dynamo.eval_frame.{{_FrameAction.SKIP,_FrameExecStrategy,set_code_exec_strategy}}
    {_C10D}:{{ProcessGroup.unbox,_world.pg_group_ranks}}
"""
_NEEDS = {
    "any case": f"""
        torch.utils._config_module:ConfigModule
        torch.utils._config_module:ConfigModule.__setattr__({{_config,user_override,hide}})
        torch._tensor_str:PRINT_OPTS torch._C:_{{get,set}}_float32_matmul_precision
        {_C10D}:_world.pg_map
    """,
    "collectives()": _OF_CALLS,
    "several ranks": f"""{_OF_CALLS}
        {_C10D}:_new_process_group_helper({{group_name,global_ranks_in_group,timeout}})
        {_C10D}:ProcessGroup.{{_get_backend,_device_types,abort}} torch.distributed.c10d_logger
        {_C10D}:Work.{{boxed,unbox,_source_rank}} torch._C:DisableTorchFunctionSubclass
        torch.utils._python_dispatch:TorchDispatchMode torch._C:_current_graph_task_id
        torch.autograd:Variable._execution_engine.queue_callback
    """,
    "torch_compat": f"""
        {_HARNESS}:{{TEST_SKIPS,get_timeout,logger}}
        {_HARNESS}:MultiProcessTestCase.{{_start_processes,_join_processes,_check_return_codes}}
        {_HARNESS}:MultiProcessTestCase.{{_run,_event_listener,_current_test_name,join_or_run}}
    """,
    "MultiProcContinuousTest": f"""
        {_HARNESS}:MultiProcContinuousTest.{{_spawn_processes,_worker_run_main_wait,_worker_loop}}
        {_HARNESS}:MultiProcContinuousTest.{{_init_pg,_run_test_given_id,poison_pill}}
    """,
    "compare_with": """
        torch.utils._python_dispatch:TorchDispatchMode torch.utils._pytree:tree_leaves
        torch._C:{DisableTorchFunction,_current_graph_task_id}
    """,
    "reading containers": "torch.utils._pytree:tree_flatten",
}
# Where `torch.distributed.all_reduce` and its kin are defined, and wrapped.
API_MODULES = (_C10D, "torch.distributed.c10d_logger")
# What Linux calls the threads that move a group's bytes, or watch over it or a card. Some builds do
# not name them.
SERVICE_THREADS = ("gloo_tcp_loop", "pt_tcpstore", "pt_nccl", "NCCL", "cuda")
# The module of a thread that the compiler leaves running, to time its helpers.
COMPILER_TIMER = "torch._inductor.compile_worker.timer"

# No test has a use for this tag.
_UNUSED_TAG = 2**31 - 7

# Each has a `_get_` and a `_set_` function, in the releases that have it. Their public forms are
# attributes of `torch.backends`, which torch's own test harness makes read-only.
_SWITCHES = """
    autograd_fallback_mode backcompat_broadcast_warn backcompat_keepdim_warn blas_preferred_backend
    cpu_allow_fp16_reduced_precision_reduction cublas_allow_bf16_reduced_precision_reduction
    cublas_allow_fp16_accumulation cublas_allow_fp16_reduced_precision_reduction cudnn_allow_tf32
    cudnn_benchmark cudnn_deterministic cudnn_enabled deterministic_fill_uninitialized_memory
    float32_matmul_precision linalg_preferred_backend math_sdp_allow_fp16_bf16_reduction
    mkldnn_deterministic mkldnn_enabled nnpack_enabled qengine sdp_priority_order warnAlways
"""
# The getter and the setter of those that are named otherwise.
_OTHER_SWITCHES = {
    **{f"_get_{x}_sdp_enabled": f"_set_sdp_use_{x}" for x in ("cudnn", "flash", "math")},
    "_get_mem_efficient_sdp_enabled": "_set_sdp_use_mem_efficient",
    "_check_sparse_tensor_invariants": "_set_check_sparse_tensor_invariants",
    "_is_multithreading_enabled": "_set_multithreading_enabled",
}
_PLAIN = frozenset([bool, int, float, str, type(None)])
_FP32_PRECISIONS = [("generic", "all")] + [
    (library, op) for library in ("cuda", "mkldnn") for op in ("all", "conv", "rnn", "matmul")
]
# What DDP, `torch.compile`, activation checkpointing and FSDP 1 call the module that they wrap.
_WRAPPED = {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}

Tensor = Any
Module = Any
Arguments = dict[str, Any]
Proceed = Callable[[Arguments], Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_libraries: list[Any] = []


def check(purpose: str) -> None:
    require_names(f"PyTorch {torch.__version__}", purpose, _NEEDS[purpose])


def children_of(value: Any) -> list[Any] | None:
    """Returns what a registered container holds, or None if `value` is not one."""
    check("reading containers")
    children, structure = torch.utils._pytree.tree_flatten(
        value, is_leaf=lambda each: each is not value
    )
    return None if structure.is_leaf() else children


def untraced(function: _Function) -> _Function:
    """As `torch.compiler.disable`, which would take a second to import the compiler."""
    with contextlib.suppress(AttributeError):  # This runs at import, before `check`.
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    vars(function)["_torchdynamo_disable"] = True
    return function


def operators() -> list[str]:
    """Returns the name of each c10d operator that takes a process group, such as "allreduce_"."""
    names = [each for each in torch._C._dispatch_get_all_op_names() if each.startswith("c10d::")]
    names = [name.removeprefix("c10d::") for name in names if "." not in name]
    return [name for name in names if "process_group" in _argument_names(name)]


def _argument_names(operator: str) -> list[str]:
    return [each.name for each in getattr(torch.ops.c10d, operator).default._schema.arguments]


def intercept(name: str, handle: Callable[[str, Arguments, Proceed], Any]) -> None:
    """Has the dispatcher send each call of a c10d operator through `handle`, for good.

    The dispatcher also sees the calls that DDP, FSDP and DTensor make from C++.

    Args:
        name: The operator's name.
        handle: Given that name, the arguments that differ from their defaults, and a function
            that makes the call with such arguments. It returns that function's result.
    """
    operator, names = getattr(torch.ops.c10d, name).default, _argument_names(name)
    # The last key before the device's, so that modes and tensor subclasses have had their turn.
    devices = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    @untraced
    def kernel(keys: Any, *args: Any) -> Any:
        arguments = dict(zip(names, args, strict=False))
        return handle(
            name, arguments, lambda given: operator.redispatch(keys & devices, *given.values())
        )

    _libraries.append(torch.library.Library("c10d", "IMPL"))
    _libraries[-1].impl(name, kernel, "BackendSelect", with_keyset=True)


@contextlib.contextmanager
def dispatching_to(handle: Callable[[Any, Sequence[Any], Arguments], Any]) -> Iterator[None]:
    """Inside `__torch_function__`: sends each operator, with its arguments, through `handle`."""
    with torch._C.DisableTorchFunctionSubclass(), _mode_class(handle)():
        yield


@functools.cache
def _mode_class(handle: Callable[[Any, Sequence[Any], Arguments], Any]) -> Any:
    mode: Any = type("Mode", (torch.utils._python_dispatch.TorchDispatchMode,), {})
    # Set afterwards, or torch would wrap it in something that imports the compiler.
    mode.__torch_dispatch__ = untraced(
        lambda self, operator, types, args=(), kwargs=None: handle(operator, args, kwargs or {})
    )
    return mode


def group_of(arguments: Arguments) -> Any:
    return dist.ProcessGroup.unbox(arguments["process_group"])


def reduction_of(arguments: Arguments) -> str:
    """Returns a name such as "MAX". torch 2.8 does not tell, and there it is always "SUM"."""
    number_of = getattr(arguments["reduce_op"], "op", None)
    return dist.ReduceOp.RedOpType(number_of()).name if number_of else "SUM"


def work_of(result: Any) -> Any:
    return dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)


def source_of(work: Any) -> int:
    """Returns the sender of a message that has been received, by its rank in the group."""
    return int(work._source_rank())


def is_in_ddp_hook(frame: FrameType) -> bool:
    """Returns whether the backward pass has called this stack with a bucket of DDP's gradients."""
    engine = vars(torch.autograd.graph)
    while frame.f_back and frame.f_back.f_globals is not engine:
        frame = frame.f_back
    return bool(frame.f_back) and dist.GradBucket in map(type, frame.f_locals.values())


def store_of(group: Any) -> Any:
    """Returns a group's own store, or None if `torch.distributed` does not know the group."""
    _, store = dist.distributed_c10d._world.pg_map.get(group, (None, None))
    return store


def ranks_of(group: Any) -> tuple[int, ...]:
    """Returns a group's ranks in the world, or its own if `torch.distributed` does not know it."""
    return tuple(dist.distributed_c10d._world.pg_group_ranks.get(group) or range(group.size()))


def all_groups() -> list[Any]:
    return list(dist.distributed_c10d._world.pg_map)


def _gloo_of(group: Any) -> Any:
    """Returns a group's backend for CPU tensors, or None if it has only NCCL."""
    cpu = torch.device("cpu")
    return group._get_backend(cpu) if cpu in group._device_types else None


def timeout_of(group: Any) -> float:
    """Returns a gloo group's timeout in seconds. It is 0 if torch does not tell."""
    options = getattr(_gloo_of(group), "options", None)
    return options._timeout.total_seconds() if options else 0.0


def abort(*groups: Any) -> None:
    """Makes what is pending in these groups fail: here, and under gloo on the other ranks too."""
    # gloo has no abort, but closes all of a group's connections when a receive times out.
    for group in groups:
        if gloo := _gloo_of(group):
            for peer in set(range(group.size())) - {group.rank()}:
                with contextlib.suppress(RuntimeError):
                    work = gloo.recv([torch.zeros(1, device="cpu")], peer, _UNUSED_TAG)
                    work.wait(datetime.timedelta(milliseconds=1))
    # As torch does: in one order on all ranks and as one batch, or NCCL's aborts block each other.
    card = torch.device("cuda")
    backends = (each._get_backend(card) for each in groups if card in each._device_types)
    with contextlib.ExitStack() as stack:
        if nccl := next((each for each in backends if hasattr(each, "_group_start")), None):
            nccl._group_start()
            stack.callback(nccl._group_end)
        for group in sorted(groups, key=lambda each: each.group_name, reverse=True):
            group.abort()


def group_being_made(
    frames: Sequence[FrameType],
) -> tuple[str, list[int], datetime.timedelta] | None:
    """If a stack connects a new group: its name, its ranks (none for the world) and timeout."""
    c10d = dist.distributed_c10d
    # From torch 2.16 it connects in a function that this one calls.
    for frame in itertools.takewhile(lambda each: each.f_globals is vars(c10d), frames):
        if frame.f_code is c10d._new_process_group_helper.__code__:
            names = frame.f_locals
            return names["group_name"], names["global_ranks_in_group"], names["timeout"]
    return None


def forget_meshes() -> None:
    """Empties DTensor's cache, which would hand out an old mesh in place of an equal new one."""
    if "torch.distributed.tensor" not in sys.modules:
        return
    from torch.distributed.tensor import DTensor, debug

    if hasattr(debug, "_clear_sharding_prop_cache"):
        debug._clear_sharding_prop_cache()
    else:  # torch 2.8
        DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear()


def _get_switch(name: str) -> object:
    """Two of them warn or raise once a program has used `fp32_precision`, which replaces them."""
    if name not in ("_get_float32_matmul_precision", "_get_cudnn_allow_tf32"):
        return getattr(torch._C, name)()
    with contextlib.suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(torch._C, name)()
    return None


def _set_switch(name: str, value: object) -> None:
    if value is not None:
        getattr(torch._C, name)(*(value if isinstance(value, tuple) else [value]))


@functools.lru_cache(maxsize=1)
def _config_entries(module_count: int) -> list[tuple[tuple[str, str], Any, Callable[[], object]]]:
    """Returns each entry of `torch._dynamo.config` and its kin, with a getter of its override."""
    kind = torch.utils._config_module.ConfigModule
    return [
        ((home, name), entry, _override_getter(entry))
        for home, module in sys.modules.copy().items()
        if home.startswith("torch.") and issubclass(type(module), kind)
        for name, entry in module._config.items()
    ]


def _override_getter(entry: Any) -> Callable[[], object]:
    if isinstance(entry.user_override, contextvars.ContextVar):  # In newer releases.
        return entry.user_override.get
    return functools.partial(getattr, entry, "user_override")


def _changed_configs() -> dict[tuple[str, str], object]:
    return {
        key: value
        for key, entry, get in _config_entries(len(sys.modules))
        if type(value := get()) in _PLAIN and value != entry.default
    }


def _change_configs(wanted: dict[tuple[str, str], object]) -> None:
    for home, name in _changed_configs().keys() - wanted.keys():
        delattr(sys.modules[home], name)
        sys.modules[home]._config[name].hide = False
    for (home, name), value in wanted.items():
        setattr(importlib.import_module(home), name, value)


def switches() -> dict[str, tuple[Callable[[], object], Callable[[Any], object]]]:
    """Returns the getter and the setter of each global setting that has no public pair."""
    check("any case")
    bind, names = functools.partial, {f"_get_{x}": f"_set_{x}" for x in _SWITCHES.split()}
    found: dict[str, tuple[Callable[[], object], Callable[[Any], object]]] = {
        getter: (bind(_get_switch, getter), bind(_set_switch, setter))
        for getter, setter in {**names, **_OTHER_SWITCHES}.items()
        if hasattr(torch._C, getter)
    }
    for key in _FP32_PRECISIONS if hasattr(torch._C, "_get_fp32_precision_getter") else ():
        found[" ".join(key)] = (
            bind(torch._C._get_fp32_precision_getter, *key),
            bind(torch._C._set_fp32_precision_setter, *key),
        )
    printing = vars(torch._tensor_str.PRINT_OPTS)
    found["printing"] = (printing.copy, printing.update)
    return {**found, "configs": (_changed_configs, _change_configs)}


def after_backward(function: Callable[[], None]) -> None:
    """In a backward pass, calls `function` after the callbacks that DDP and FSDP wait in."""
    if torch._C._current_graph_task_id() != -1:
        queue = torch.autograd.Variable._execution_engine.queue_callback
        queue(lambda: queue(function))


class _NoPipe:
    """A rank's pipe to the harness, which does not listen."""

    def send(self, message: object) -> None:
        pass

    def close(self) -> None:
        pass


class Harness:
    """The multi-process harnesses of `torch.testing._internal`."""

    MODULE = _HARNESS
    # These read no variable that a test may set, and start nothing.
    SAFE_TO_PRELOAD = (
        "torch.distributed.",
        "torch.testing._internal.common_fsdp",
        "torch.testing._internal.distributed._tensor.",
    )
    _PER_TEST, _PER_CLASS = "MultiProcessTestCase", "MultiProcContinuousTest"  # That is from 2.9.
    _STEPS: ClassVar = {
        "made": [(_PER_TEST, "__init__"), (_PER_CLASS, "__init__")],
        "start": [(_PER_TEST, "_start_processes")],
        "join": [(_PER_TEST, "_join_processes")],
        "start_class": [(_PER_CLASS, "_spawn_processes")],
        "join_class": [(_PER_CLASS, "_worker_run_main_wait")],
    }
    # An override of one of these expects real processes.
    _WITH_PROCESSES: ClassVar = {
        _PER_TEST: ("_start_processes", "_join_processes", "_check_return_codes", "join_or_run"),
        _PER_CLASS: (
            "_spawn_processes",
            "_worker_run_main_wait",
            "_worker_loop",
            "_cleanup_worker",  # Only recent releases have it.
        ),
    }

    @classmethod
    def intercept(cls, **handlers: Callable[..., object]) -> None:
        """Sends each of these steps to its handler, with the harness's own function first."""
        module = importlib.import_module(cls.MODULE)
        check("several ranks")
        check("torch_compat")
        if hasattr(module, cls._PER_CLASS):
            check(cls._PER_CLASS)
        for step, handle in handlers.items():
            for class_name, name in cls._STEPS[step]:
                if owner := getattr(module, class_name, None):
                    own = vars(owner)[name]
                    method = _calling(handle, getattr(own, "__func__", own))
                    is_of_class = isinstance(own, classmethod)
                    setattr(owner, name, classmethod(method) if is_of_class else method)

    @classmethod
    def base_of(cls, owner: type) -> type | None:
        """Returns the harness that a class derives from, if any."""
        names = [(cls.MODULE, name) for name in cls._WITH_PROCESSES]
        return next((b for b in owner.__mro__ if (b.__module__, b.__name__) in names), None)

    @classmethod
    def overridden_step(cls, owner: type) -> str | None:
        base = cls.base_of(owner)
        assert base is not None
        names = [name for name in cls._WITH_PROCESSES[base.__name__] if name in vars(base)]
        found = (n for n in names if inspect.getattr_static(owner, n) is not vars(base)[n])
        return next(found, None)

    @classmethod
    def timeout(cls, test: Any) -> float:
        return float(sys.modules[cls.MODULE].get_timeout(test.id()))

    @staticmethod
    def expects_exit_code(test: Any, method: object) -> bool:
        names = ("skip_return_code_checks", "special_return_code_checks")
        return any(method in getattr(test, name, ()) for name in names)

    @classmethod
    def _as_in_its_process(cls, function: Callable[..., None]) -> Callable[..., None]:
        """Gives a rank's code the compiler's settings that recent releases of the harness do."""
        wrapper = getattr(sys.modules[cls.MODULE], "_run_with_nested_graph_breaks", None)
        return functools.partial(wrapper, function) if wrapper else function

    @classmethod
    def rank_program(cls, test: Any) -> Callable[[int], None]:
        """Returns what a MultiProcessTestCase's process runs, given its rank."""
        owner, name, file = type(test), test._current_test_name(), test.file_name
        is_fake = getattr(test, "fake_pg", False)
        return lambda rank: cls._as_in_its_process(owner._run)(
            rank, name, file, _NoPipe(), fake_pg=is_fake
        )

    @staticmethod
    def start_no_processes(owner: Any) -> None:
        owner.processes, owner.task_queues, owner.completion_queues = [], [], []
        owner.rdvz_file = ""
        # Or a subclass would take itself for started, and have this class's ranks.
        owner.addClassCleanup(setattr, owner, "_processes_spawned", False)

    @staticmethod
    def start_group(owner: Any, rank: int, count: int, file: str) -> None:
        owner.rank, owner.world_size = rank, count
        owner._init_pg(rank, count, file)

    @classmethod
    def run_continuous_test(cls, owner: Any, test_id: str) -> None:
        cls._as_in_its_process(owner._run_test_given_id)(test_id)

    @classmethod
    def leave_reporting_to_us(cls) -> None:
        """Stops a rank's thread for stacks, which would hide a deadlock, and its log of errors."""
        module = importlib.import_module(cls.MODULE)
        module.MultiProcessTestCase._event_listener = staticmethod(lambda *args: None)
        module.logger.disabled = True

    @classmethod
    def cause_of(cls, exit: SystemExit) -> BaseException:
        """Returns the error or the skip that an exit code stands for, or else the exit itself."""
        module, cause = sys.modules[cls.MODULE], exit.__context__
        if exit.code == module.MultiProcessTestCase.TEST_ERROR_EXIT_CODE:
            return cause or RuntimeError(f"It exited with code {exit.code}.")
        for skip in module.TEST_SKIPS.values():
            if exit.code == skip.exit_code:
                is_own = isinstance(cause, unittest.SkipTest)
                return unittest.SkipTest(str(cause) if is_own else skip.message)
        return exit


def _calling(handle: Callable[..., object], own: Callable[..., object]) -> Callable[..., object]:
    return functools.wraps(own)(lambda *args, **kwargs: handle(own, *args, **kwargs))


def without_function_modes() -> contextlib.AbstractContextManager[object]:
    return torch._C.DisableTorchFunction()  # type: ignore[no-any-return]


def is_built(module: Module) -> bool:
    return "_modules" in vars(module)


def wraps(module: Module) -> bool:
    return len(module._modules) == 1 and module._modules.keys() <= _WRAPPED


def is_extra_pass() -> bool:
    """Returns whether a module runs only to recompute activations, or to show a stage's shapes."""
    return bool(torch._C._current_graph_task_id() != -1) or any(
        frame.f_globals.get("__name__") == "torch.distributed.pipelining.stage"
        and "inference" in frame.f_code.co_name
        for frame, _ in traceback.walk_stack(None)
    )


def tensors_in(value: object) -> list[Any]:
    from torch.utils import _pytree

    return [each for each in _pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def left_to_python(function: Callable[..., None]) -> Callable[..., None]:
    # `torch.compiler.disable` would import the compiler, which takes a second.
    compiler = sys.modules.get("torch._dynamo")
    return compiler.disable(function) if compiler else function


@contextlib.contextmanager
def after_each_operator(
    handle: Callable[[str, Sequence[Any], list[Any]], None],
) -> Iterator[None]:
    """Calls `handle` with each operator's name, arguments and plain results, which it may change.

    That is below autograd, autocast and DTensor. `torch.compile` does nothing meanwhile.
    """
    check("compare_with")
    from torch.utils import _python_dispatch

    class Mode(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, operator: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
        ) -> object:
            if any(hasattr(each, "full_tensor") for each in types):
                return NotImplemented  # DTensor comes back with its local tensors.
            result = operator(*args, **(kwargs or {}))
            results = result if isinstance(result, tuple | list) else [result]
            plain = [x for x in results if type(x) in (torch.Tensor, torch.nn.Parameter)]
            if plain := [x for x in plain if x.layout == torch.strided and not x.is_meta]:
                handle(operator.__name__.partition(".")[0], args, plain)
            return result

    with torch.compiler.set_stance("force_eager"), Mode():
        yield
