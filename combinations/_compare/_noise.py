"""The noise that stands for rounding. A framework's reader finds the results to add it to."""

import dataclasses
import math
import zlib

import numpy as np
from numpy.typing import NDArray

# Attention masks are filled with -1e4 or less, which bfloat16 rounds to -9984.
MASK_FILL = -9000.0

Floats = NDArray[np.floating]


@dataclasses.dataclass(frozen=True)
class Noise:
    """What to add to each result of a matrix product, a reduction, a norm or attention.

    Attributes:
        seed: Sets one run's noise apart from another's.
        gain: Its size, in epsilons. 0 for the run that the noisy ones are measured against.
        least_epsilon: Stands for a dtype's own epsilon where that is smaller.
        device_type: Where the case runs. A "gpu" or a "tpu" may round a product's inputs.
    """

    seed: int = 0
    gain: float = 0.0
    least_epsilon: float = 0.0
    device_type: str = "cpu"

    @np.errstate(all="ignore")
    def added_to(
        self, result: Floats, epsilon: float, terms: Floats | None = None, is_mean: bool = False
    ) -> Floats:
        """Returns a result with uniform noise, of up to `epsilon` times its root mean square.

        Exact zeros stay. Equal results get equal noise, as a recomputed activation must.

        Args:
            result: In float32 or float64.
            epsilon: That of the dtype that it was computed in.
            terms: What was added up, if it is a plain sum or mean.
            is_mean: Whether their sum was divided by their number.
        """
        if terms is not None and (terms == terms.round()).all():
            return result  # A count is exact.
        generator = np.random.default_rng([self.seed, zlib.crc32(result.tobytes())])
        change = generator.uniform(-1, 1, result.shape)
        if not ((result if terms is None else terms) < 0).any():
            change *= np.nan_to_num(result, posinf=0)  # A variance must keep its sign.
        elif terms is None:
            change *= (result != 0) * _size(result)
        else:  # Terms that cancel leave the rounding of their own size.
            of_terms = _size(terms) * (terms.size / result.size) ** (-0.5 if is_mean else 0.5)
            change *= (result != 0) * max(_size(result), of_terms)
        scale = max(epsilon, self.least_epsilon) * self.gain
        return np.asarray(result + change * scale, result.dtype)


def _size(array: Floats) -> float:
    """Returns the root mean square, less infinities and a mask's fill."""
    counted = np.where(np.isfinite(array) & (array > MASK_FILL), array, 0).astype(float)
    return math.sqrt(np.square(counted).mean())
