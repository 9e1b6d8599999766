"""For an adapter whose framework has arrays or containers that NumPy cannot read by itself.

List a `Reader` in the entry-point group `combinations.readers`, under its framework's import name.
"""

from combinations._compare._api import read
from combinations._compare._noise import Noise
from combinations._compare._trace import Site, Trace
from combinations._compare._tree import Branch, Leaf, Reader, Shard

__all__ = ["Branch", "Leaf", "Noise", "Reader", "Shard", "Site", "Trace", "read"]
