"""The curves whose weighted sum gives a dial's values, so that neighbouring positions share what they learn."""

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from sb3_double.learning.dials import Dials

_N_POLYNOMIALS = 8
_GAIN_OF_SINGLE_POSITIONS = 0.3


def curves_of(dials: Dials) -> list[np.ndarray]:
    """For each dial, `[positions, curves]`.

    A slope and a parabola learn from every step, as three positions would. Higher powers learn more slowly, and place
    the peak between them. Single positions, where a dial has those too, make any values possible.
    """
    found = []
    for size, is_ordered, is_smooth in zip(dials.sizes.tolist(), dials.is_ordered, dials.is_smooth, strict=True):
        count = min(size, _N_POLYNOMIALS)
        curves = chebvander(np.linspace(-1, 1, size), count - 1) / np.maximum(np.arange(count) - 1, 1)
        if size > count and not is_smooth:
            curves = np.hstack([curves, _GAIN_OF_SINGLE_POSITIONS * np.eye(size)])
        found.append((curves if is_ordered else np.eye(size)).astype(np.float32))
    return found


def padded_curves(dials: Dials) -> np.ndarray:
    """`[dials, positions, curves]`. A short dial repeats its last position, and has flat curves to spare."""
    found = curves_of(dials)
    n_positions, n_curves = np.max([curves.shape for curves in found], 0)
    wide = [np.pad(curves, [(0, 0), (0, n_curves - curves.shape[1])]) for curves in found]
    return np.array([np.pad(curves, [(0, n_positions - len(curves)), (0, 0)], "edge") for curves in wide])
