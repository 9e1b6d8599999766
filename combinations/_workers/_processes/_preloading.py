"""What a server imports for its workers, and whether it can still be forked after that."""

import contextlib
import gc
import importlib
import pkgutil
import threading
import warnings

from combinations._adapters._protocol import Clusters, part_of
from combinations._workers._processes._servers import Order


class Imports:
    """The imports of this server.

    Attributes:
        refusal: Why no worker may run, if a module of the `preload` option is at fault.
    """

    def __init__(self) -> None:
        self._tried: set[str] = set()
        self.refusal = ""

    def take(self, order: Order) -> None:
        if self._tried.issuperset([*order.preload, *order.asked]):
            return
        # Modules are never garbage. To search them slows imports, and copies their pages in a fork.
        gc.disable()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PYTHONWARNINGS may make errors of them.
            for name in order.preload:
                with contextlib.suppress(
                    Exception
                ):  # A worker will meet it too, and can report it.
                    importlib.import_module(name)
            for name in order.asked:
                if not self.refusal and (fault := self._fault_of(name, order)):
                    self.refusal = f"The preload option names {name}, which {fault}. Leave it out."
        self._tried.update(order.preload, order.asked)
        gc.freeze()
        gc.enable()

    def _fault_of(self, name: str, order: Order) -> str:
        threads = set(threading.enumerate())
        try:
            importlib.import_module(name)
        except Exception as error:
            # A package may have made up a module that it lists as a part of itself.
            if not name.startswith(tuple(f"{each}." for each in order.asked)):
                return f"cannot be imported ({type(error).__name__}: {error})"
        if started := set(threading.enumerate()) - threads:
            return f"starts a thread ({started.pop().name}) that no forked worker would have"
        if order.adapter and part_of(pkgutil.resolve_name(order.adapter), Clusters).has_started():
            return "starts the framework, as by making an array, and a worker must do that itself"
        return ""
