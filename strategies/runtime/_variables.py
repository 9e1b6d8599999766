"""Variables: held once, mirrored on every replica, or kept apart until they are read."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from strategies._shared_types import ReduceOp, choose
from strategies.runtime import _context, _execution, _placement, _tensor, _values
from strategies.runtime._collectives import Collective, ReplicaCall
from strategies.runtime._replicas import ReplicaContext
from strategies.runtime._resources import Cell
from strategies.runtime._specs import Spec
from strategies.runtime._strategy import Strategy
from strategies.runtime._tasks import TaskClient
from strategies.runtime._tensor import Deferred, Tensor


class VariableAggregation(enum.Enum):
    """How the replicas' updates of a variable, or their copies of it, become one."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class VariableSynchronization(enum.Enum):
    """When the copies of a mirrored variable are combined. AUTO means ON_WRITE."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


_COMBINERS = {"assign": None, "assign_add": np.add, "assign_sub": np.subtract}
_REDUCTIONS = {VariableAggregation.SUM: ReduceOp.SUM, VariableAggregation.MEAN: ReduceOp.MEAN}


class _VariableOptions(NamedTuple):
    name: str = "Variable"
    trainable: bool = False
    synchronization: VariableSynchronization = VariableSynchronization.AUTO
    aggregation: VariableAggregation = VariableAggregation.NONE


class Variable(Tensor):
    """A value that can be assigned. The strategy in scope decides where its copies are.

    In graph mode, evaluate `initializer` before anything that reads it.

    Args:
        initial_value: The first value, or a function that returns it. It fixes shape and dtype.
        trainable: A label. By default True, unless it is synchronized on read.
        name: What errors call it.
        dtype: The dtype to convert `initial_value` to.
        synchronization: With ON_READ, each replica updates its own copy, and a read between
            replicas combines them. Otherwise the updates are combined, and the copies stay equal.
        aggregation: How they are combined.
    """

    _settings: _VariableOptions
    _strategy: Strategy | None
    _spec: Spec
    _cell: Cell
    _initializer: Any

    def __new__(
        cls,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        synchronization: VariableSynchronization | str = VariableSynchronization.AUTO,
        aggregation: VariableAggregation | str = VariableAggregation.NONE,
    ) -> Variable:
        when = choose(VariableSynchronization, synchronization)
        if trainable is None:
            trainable = when is not VariableSynchronization.ON_READ
        how = choose(VariableAggregation, aggregation)
        settings = _VariableOptions(name or "Variable", trainable, when, how)

        def create(values: list[Any]) -> Variable:
            graph = _context.current_graph()
            if graph:
                graph.made_variables = True
            with _context.outside_traces():
                return _create(_first_value(values[0], dtype), settings)

        context = _context.current()
        if context.strategy and context.replica:
            # Every replica runs this line, and they all mean one variable.
            shared: Variable = context.replica.meet(
                ReplicaCall("Variable()"), initial_value, create
            )
            return shared
        return create([initial_value])

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the initializer, which would drag its graph along.
        return object.__new__, (type(self),), {**vars(self), "_initializer": None}

    def __repr__(self) -> str:
        is_here = _context.executing_eagerly() and not self._cell.graph and not self._cell.task
        return f"<Variable {self.name!r} {self.spec}{f' {self._cell.read()}' if is_here else ''}>"

    name = property(lambda self: f"{self._settings.name}:0", doc='Its name, with ":0" added.')
    trainable = property(lambda self: self._settings.trainable, doc="As it was created.")
    synchronization = property(
        lambda self: self._settings.synchronization, doc="As it was created."
    )
    aggregation = property(lambda self: self._settings.aggregation, doc="As it was created.")

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def device(self) -> str:  # type: ignore[override]
        """The device of the copy that the running replica uses."""
        return self._local()._cell.device

    @property
    def initializer(self) -> Any:
        """The operation that gives it its first value. In eager mode that is done: None."""
        return self._initializer

    def read_value(self) -> Any:
        """Returns what it holds now, as a tensor."""
        value = self._read()
        if isinstance(value, _tensor.Eager) and not _context.current().device:
            value.device = _placement.full_name(self.device)
        return value

    value = read_value

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Replaces the value, and returns the new one.

        Args:
            value: The new value, of the same shape.
            use_locking: Ignored: every update is atomic.
            name: Ignored.
            read_value: If false, it returns only the operation, which is None in eager mode.
        """
        return self._assign("assign", value, read_value)

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Adds to the value in one step, and returns the new one.

        Args:
            delta: What to add, of the same shape.
            use_locking: Ignored: every update is atomic.
            name: Ignored.
            read_value: If false, it returns only the operation, which is None in eager mode.
        """
        return self._assign("assign_add", delta, read_value)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Subtracts from the value in one step, and returns the new one.

        Args:
            delta: What to subtract, of the same shape.
            use_locking: Ignored: every update is atomic.
            name: Ignored.
            read_value: If false, it returns only the operation, which is None in eager mode.
        """
        return self._assign("assign_sub", delta, read_value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(target is self for target in kwargs.get("out", ())):
            raise RuntimeError(
                "An operator such as += would replace the variable with a tensor. "
                "Use assign(), assign_add() or assign_sub()."
            )
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def _array(self) -> Any:
        return self._read()._array()

    def _local(self) -> Variable:
        """Returns the copy that the running replica uses."""
        return self

    def _replica(self) -> ReplicaContext | None:
        context = _context.current()
        return context.replica if self._strategy and context.strategy is self._strategy else None

    def _read(self) -> Tensor:
        value: Tensor = _tensor.perform(Cell.read, self._local()._cell, spec=self._spec)
        return value

    def _assign(self, method: str, value: Any, read_value: bool) -> Any:
        value = _tensor.convert(value, self.dtype)
        if method == "assign" and not self._spec.allows(value.spec):
            raise ValueError(
                f"Cannot assign to variable {self.name!r}: shape mismatch. It has shape "
                f"{self.shape}, and the value has shape {value.shape}."
            )
        if self._strategy:
            self._strategy._check_scope()
        result = self._update(method, value)
        return self._after(result) if read_value else _tensor.group([result])

    def _after(self, update: Any) -> Any:
        """Returns the value that an update leaves, given the update's own result."""
        return update

    def _update(self, method: str, value: Tensor) -> Any:
        replica = self._replica()
        if not replica or replica.num_replicas_in_sync == 1:
            return self._store(method, value)
        if self.aggregation is VariableAggregation.NONE:
            raise ValueError(
                f"The replicas share variable {self.name!r}, so their updates must be combined. "
                "Specify an aggregation method: create it with aggregation=SUM, MEAN or "
                "ONLY_FIRST_REPLICA."
            )
        return self._store_aggregate(replica, method, value)

    def _store_aggregate(self, replica: ReplicaContext, method: str, value: Tensor) -> Any:
        collective = Collective(
            f"{self._settings.name}.{method}", _REDUCTIONS.get(self.aggregation)
        )
        return replica.combine(
            collective, value, lambda total: self._store(method, total.astype(self.dtype))
        )

    def _store(self, method: str, value: Tensor) -> Any:
        """Updates every copy in this process."""
        return _tensor.perform(Cell.update, self._cell, _COMBINERS[method], value, spec=self._spec)


def _first(first: Any, *others: Any) -> Any:
    return first


class MirroredVariable(Variable, _values.Distributed):
    """A variable with a copy on each replica. Updates are combined, so the copies stay equal."""

    values: tuple[Variable, ...]

    def _local(self) -> Variable:
        replica = self._replica()
        return self.values[replica.index if replica else 0]

    def _update(self, method: str, value: Tensor) -> Any:
        replica = self._replica()
        if not replica:
            return self._store(method, value)
        if self.aggregation is VariableAggregation.NONE:
            return self._local()._store(method, value)
        return self._store_aggregate(replica, method, value)

    def _store(self, method: str, value: Tensor) -> Any:
        updates = [copy._store(method, value) for copy in self.values]
        return _tensor.perform(_first, *updates, spec=self._spec)


class SyncOnReadVariable(MirroredVariable):
    """A variable that each replica updates alone. A read between replicas combines the copies."""

    def _read(self) -> Tensor:
        if self._replica() or self.aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return super()._read()
        if self.aggregation is VariableAggregation.NONE:
            raise ValueError(
                f"Variable {self.name!r} is synchronized on read with aggregation NONE, so it has "
                "no one value between replicas. Use strategy.experimental_local_results()."
            )
        assert self._strategy
        collective = Collective(f"{self._settings.name}.read_value", _REDUCTIONS[self.aggregation])
        total: Tensor = collective.apply([x._read() for x in self.values], self._strategy._peers)
        return total

    def _update(self, method: str, value: Tensor) -> Any:
        if self._replica():
            return self._local()._store(method, value)
        if self.aggregation is VariableAggregation.SUM:
            if method != "assign":
                raise ValueError(
                    f"A SyncOnReadVariable does not support `{method}` in cross-replica context "
                    "when its aggregation is SUM. Call it inside strategy.run()."
                )
            assert self._strategy
            # Each copy takes a share, so that they sum to the value.
            value = (value / self._strategy.num_replicas_in_sync).astype(self.dtype)
        return self._store(method, value)

    def _after(self, update: Any) -> Any:
        return _tensor.perform(_first, self._read(), update, spec=self._spec)


def _first_value(value: Any | Callable[[], Any], dtype: Any) -> Tensor:
    value = _tensor.convert(value() if callable(value) else value, dtype)
    if isinstance(value, Deferred) and _context.executing_eagerly():
        return _tensor.convert(_execution.evaluate(value))  # It was made inside a function.
    return value


def _new(
    kind: type[Variable],
    settings: _VariableOptions,
    strategy: Strategy | None,
    cell: Cell,
    spec: Spec,
) -> Any:
    variable = object.__new__(kind)
    variable._settings, variable._strategy = settings, strategy
    variable._cell, variable._spec, variable._initializer = cell, spec, None
    return variable


def _create(value: Tensor, settings: _VariableOptions) -> Variable:
    strategy: Strategy | None = _context.current().strategy

    def single(owner: Strategy | None, device: str, task: TaskClient | None = None) -> Variable:
        graph = _context.current_graph()
        with _context.device(device):
            device = _context.current().device
        name = f"Variable {settings.name!r}"
        cell = Cell(name, device if graph else _placement.full_name(device), graph, task)
        variable: Variable = _new(Variable, settings, owner, cell, value.spec)
        variable._initializer = _tensor.group([variable._store("assign", value)])
        return variable

    if not strategy:
        return single(None, "")
    if not strategy._mirrors_variables:
        turn = strategy._variables_made % len(strategy._variable_homes)
        strategy._variables_made += 1
        return single(strategy, *strategy._variable_homes[turn])
    if settings.synchronization is VariableSynchronization.NONE:
        raise ValueError("A mirrored variable needs synchronization AUTO, ON_WRITE or ON_READ.")
    if settings.aggregation is VariableAggregation.MEAN and value.dtype.kind != "f":
        raise ValueError(
            f"A mirrored variable with aggregation=MEAN and a non-floating dtype ({value.dtype}) "
            "is not supported. Make it a float, or use another aggregation."
        )
    if strategy._peers:
        # Every worker starts from the first one's value.
        value = Collective("Variable").apply([value] * len(strategy._devices), strategy._peers)
    copies = tuple(single(None, device) for device in strategy._devices)
    on_read = settings.synchronization is VariableSynchronization.ON_READ
    kind = SyncOnReadVariable if on_read else MirroredVariable
    mirrored: MirroredVariable = _new(kind, settings, strategy, copies[0]._cell, value.spec)
    mirrored.values = copies
    mirrored._initializer = _tensor.group(copy.initializer for copy in copies)
    return mirrored


def self_initializing(
    name: str, key: str, start: Any, device: str, task: TaskClient | None
) -> Variable:
    """Returns a variable that needs no initializer, and that every process finds by `key`."""
    with _context.outside_traces():
        cell = Cell(f"Variable {name!r}", device, _context.current_graph(), task, key)
        cell.default = np.asarray(start)
        variable: Variable = _new(Variable, _VariableOptions(name), None, cell, Spec.of(start))
        if cell.graph:
            variable._initializer = variable.assign(start, read_value=False)
    return variable
