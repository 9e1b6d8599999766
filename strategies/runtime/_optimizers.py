"""The optimizers of the fixtures, as `tf.compat.v1.train` and Keras's legacy module define them.

Each rule is plain NumPy. It takes the optimizer, the step (from 1), the variable's value, the
gradient and the slots, and returns how much to subtract and the new slots.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from strategies._shared_types import ReduceOp
from strategies.runtime import _context, _resources, _strategy, _tensor, _variables
from strategies.runtime._collectives import Collective
from strategies.runtime._variables import Variable

_BETA_1, _BETA_2 = 0.9, 0.999


def _average(old: Any, new: Any, decay: float) -> Any:
    return decay * old + (1 - decay) * new


def _sgd(s: Optimizer, step: Any, value: Any, grad: Any) -> Any:
    return (s.learning_rate * grad,)


def _adagrad(s: Optimizer, step: Any, value: Any, grad: Any, squares: Any) -> Any:
    squares = squares + grad**2
    return s.learning_rate * grad / (np.sqrt(squares) + s.epsilon), squares


def _adadelta(s: Optimizer, step: Any, value: Any, grad: Any, squares: Any, moves: Any) -> Any:
    squares = _average(squares, grad**2, 0.95)
    move = grad * np.sqrt((moves + s.epsilon) / (squares + s.epsilon))
    return s.learning_rate * move, squares, _average(moves, move**2, 0.95)


def _adam(s: Optimizer, step: Any, value: Any, grad: Any, m: Any, v: Any) -> Any:
    m, v = _average(m, grad, _BETA_1), _average(v, grad**2, _BETA_2)
    rate = s.learning_rate * np.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
    return rate * m / (np.sqrt(v) + s.epsilon), m, v


def _adamax(s: Optimizer, step: Any, value: Any, grad: Any, m: Any, v: Any) -> Any:
    m, v = _average(m, grad, _BETA_1), np.maximum(_BETA_2 * v, np.abs(grad))
    return s.learning_rate / (1 - _BETA_1**step) * m / (v + s.epsilon), m, v


def _nadam_momentum(step: Any) -> Any:
    return _BETA_1 * (1 - 0.5 * 0.96 ** (0.004 * step))


def _nadam_momentum_product(step: Any) -> Any:
    # By 200 factors the product is too small to matter.
    return np.prod(_nadam_momentum(np.arange(1, min(step, 200) + 1)))


def _nadam(s: Optimizer, step: Any, value: Any, grad: Any, m: Any, v: Any) -> Any:
    m, v = _average(m, grad, _BETA_1), _average(v, grad**2, _BETA_2)
    now, ahead = _nadam_momentum(step), _nadam_momentum(step + 1)
    product = _tensor.compute(_nadam_momentum_product, step)
    direction = (1 - now) * grad / (1 - product) + ahead * m / (1 - product * ahead)
    return s.learning_rate * direction / (np.sqrt(v / (1 - _BETA_2**step)) + s.epsilon), m, v


def _ftrl(s: Optimizer, step: Any, value: Any, grad: Any, squares: Any, linear: Any) -> Any:
    grown = squares + grad**2
    linear = linear + grad - (np.sqrt(grown) - np.sqrt(squares)) / s.learning_rate * value
    return value + s.learning_rate * linear / np.sqrt(grown), grown, linear


def _rmsprop_v1(s: Optimizer, step: Any, value: Any, grad: Any, rms: Any, momentum: Any) -> Any:
    rms = _average(rms, grad**2, 0.9)
    move = s.learning_rate * grad / np.sqrt(rms + s.epsilon)
    return move, rms, move


def _rmsprop_keras(s: Optimizer, step: Any, value: Any, grad: Any, rms: Any) -> Any:
    rms = _average(rms, grad**2, 0.9)
    return s.learning_rate * grad / (np.sqrt(rms) + s.epsilon), rms


class _Algorithm(NamedTuple):
    rule: Callable[..., Any]
    slots: Mapping[str, float]  # Their first values, in the order that the rule takes them.
    epsilon: float = 0.0


_ALGORITHMS = {
    ("sgd", "v1"): _Algorithm(_sgd, {}),
    ("adagrad", "v1"): _Algorithm(_adagrad, {"accumulator": 0.1}),
    ("adam", "v1"): _Algorithm(_adam, {"m": 0, "v": 0}, 1e-8),
    ("ftrl", "v1"): _Algorithm(_ftrl, {"accum": 0.1, "linear": 0}),
    ("rmsprop", "v1"): _Algorithm(_rmsprop_v1, {"rms": 1, "momentum": 0}, 1e-10),
    ("sgd", "keras"): _Algorithm(_sgd, {}),
    ("adadelta", "keras"): _Algorithm(_adadelta, {"accum_grad": 0, "accum_var": 0}, 1e-7),
    ("adagrad", "keras"): _Algorithm(_adagrad, {"accumulator": 0.1}, 1e-7),
    ("adam", "keras"): _Algorithm(_adam, {"m": 0, "v": 0}, 1e-7),
    ("adamax", "keras"): _Algorithm(_adamax, {"m": 0, "v": 0}, 1e-7),
    ("ftrl", "keras"): _Algorithm(_ftrl, {"accumulator": 0.1, "linear": 0}),
    ("nadam", "keras"): _Algorithm(_nadam, {"m": 0, "v": 0}, 1e-7),
    ("rmsprop", "keras"): _Algorithm(_rmsprop_keras, {"rms": 0}, 1e-7),
}


class Optimizer:
    """Applies gradients to variables. Its slots need no initializer.

    Args:
        algorithm: Such as "adam".
        family: "v1" or "keras".
        learning_rate: The step size.
        epsilon: Keeps a divisor from zero. By default, the reference's.
    """

    def __init__(
        self, algorithm: str, family: str, learning_rate: float, epsilon: float | None = None
    ) -> None:
        self._name = f"{algorithm} ({family})"
        self._algorithm = _ALGORITHMS[algorithm, family]
        self.learning_rate = learning_rate
        self.epsilon = self._algorithm.epsilon if epsilon is None else epsilon
        self._strategy = _context.current().strategy
        # Its state is found by this key, so that copies sent to workers share it.
        self._key = _resources.new_key()
        self._state: dict[str, Variable] = {}

    def __repr__(self) -> str:
        return f"<Optimizer {self._name}, learning rate {self.learning_rate}>"

    @property
    def iterations(self) -> Variable:
        """How many steps it has taken."""
        if self._key not in self._state:
            device, task = self._strategy._variable_homes[0] if self._strategy else ("", None)
            self._state[self._key] = _variables.self_initializing(
                "iterations", self._key, np.int64(0), device, task
            )
        return self._state[self._key]

    def get_slot_names(self) -> list[str]:
        return sorted(self._algorithm.slots)

    def get_slot(self, var: Variable, name: str) -> Variable:
        """Returns what it keeps for a variable under one of `get_slot_names()`."""
        cell = var._cell
        key = f"{self._key}/{cell.key}/{name}"
        if key not in self._state:
            start = np.full(var.shape, self._algorithm.slots[name], var.dtype)
            self._state[key] = _variables.self_initializing(
                name, key, start, cell.device, cell.task
            )
        return self._state[key]

    def variables(self) -> list[Variable]:
        """Returns its step count and the slots that it has made so far."""
        return list(self._state.values())

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Any:
        """Takes one step, with each gradient summed across the replicas.

        Args:
            grads_and_vars: Pairs of a gradient and its variable. A gradient of None is skipped.
            global_step: A variable to add 1 to.
            name: Ignored.

        Returns:
            In graph mode, the operation that takes the step.
        """
        replica = _strategy.get_replica_context()
        if replica is None:
            raise RuntimeError(
                "apply_gradients() cannot be called in cross-replica context. "
                "Call it inside strategy.run()."
            )
        pairs = [(grad, var) for grad, var in grads_and_vars if grad is not None]
        if not pairs:
            raise ValueError("No gradients provided for any variable.")
        gradients = [_checked(grad, var, replica.strategy) for grad, var in pairs]
        variables = [var for _, var in pairs]

        def step(totals: list[Any]) -> Any:
            self._strategy = self._strategy or variables[0]._strategy
            count = self.iterations.assign_add(1)
            updates = [count, global_step.assign_add(1) if global_step is not None else None]
            for total, variable in zip(totals, variables, strict=True):
                updates += self._move(variable, total, count)
            return _tensor.group(updates)

        return replica.combine(Collective("apply_gradients", ReduceOp.SUM), gradients, step)

    def _move(self, variable: Variable, gradient: Any, step: Any) -> list[Any]:
        slots = [self.get_slot(variable, name) for name in self._algorithm.slots]
        move, *new = self._algorithm.rule(
            self, step, variable.read_value(), gradient, *(x.read_value() for x in slots)
        )
        # A subtraction, so that concurrent workers do not overwrite each other's steps.
        return [variable.assign_sub(move), *map(Variable.assign, slots, new)]


def _checked(gradient: Any, variable: Variable, strategy: _strategy.Strategy) -> Any:
    if not isinstance(variable, Variable):
        raise TypeError(
            f"apply_gradients() takes (gradient, variable) pairs, and got {variable!r} in place "
            "of a runtime.Variable."
        )
    if strategy.num_replicas_in_sync > 1 and variable._strategy is not strategy:
        raise ValueError(
            f"Variable {variable.name!r} was not created in the scope of {strategy}, so its "
            "replicas cannot train it. Create it under `with strategy.scope():`."
        )
    gradient = _tensor.convert(gradient, variable.dtype)
    if not variable.spec.allows(gradient.spec):
        raise ValueError(
            f"Variable {variable.name!r} has shape {variable.shape}, and its gradient has shape "
            f"{gradient.shape}. They must be equal."
        )
    return gradient
