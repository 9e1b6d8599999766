"""Named fixtures, the backends that bring them to life, and the embedded runtime.

strategy_combinations   the fixtures, as tables
test_util               a TestCase for values of any backend, and ready matrices
runtime                 distribution strategies on NumPy alone
tensorflow_compat       puts this library behind TensorFlow's own names
torch_compat            runs suites on PyTorch's own harnesses on this library's workers
_backends               one adapter for each framework
_readers                how each framework's values become NumPy arrays
"""

from combinations import backend as _backend

for _name in ("numpy", "tensorflow", "jax", "torch"):
    _backend.register(_name, f"strategies._backends._{_name}:BACKEND")
for _name in ("tensorflow", "jax", "torch", "keras"):
    _backend.register(_name, reader=f"strategies._readers._{_name}:READER")
_backend.register("strategies.runtime", reader="strategies._readers._runtime:READER")
_backend.register("keras", frontend="strategies._keras:FRONTEND")
