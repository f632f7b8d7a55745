"""Wide trees over an array, for sums and maxima that stay cheap as single entries change."""

import numpy as np

# NumPy's cost is per call far more than per element, so few wide levels beat many binary ones.
_FAN_OUT = 32
_WIDEST_TOP = 1024
_MANY = 256
_JUST_BELOW_ONE = np.nextafter(1.0, 0.0)


class Tree:
    """Parents are recomputed from their children, never adjusted, so rounding errors cannot build up."""

    def __init__(self, size: int, combine: np.ufunc, dtype: type) -> None:
        self._combine = combine
        self._levels: list[np.ndarray] = []
        """From the leaves up. Row `i` holds the children of entry `i` one level higher."""
        while size > _WIDEST_TOP:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT), dtype))
        self.top: np.ndarray = np.zeros(size, dtype)
        self._flat = [level.ravel() for level in self._levels] + [self.top]
        self.leaves = self._flat[0]

    def __getstate__(self) -> tuple[np.ufunc, np.ndarray]:
        return self._combine, self.leaves

    def __setstate__(self, state: tuple[np.ufunc, np.ndarray]) -> None:
        # A plain copy would part the flat views from their levels.
        combine, leaves = state
        Tree.__init__(self, len(leaves), combine, leaves.dtype.type)
        self.fill(leaves)

    def set(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.leaves[indices] = values
        for level, parents in zip(self._levels, self._flat[1:], strict=True):
            indices = indices // _FAN_OUT
            if len(indices) > _MANY:  # new transitions lie side by side, so they share their parents
                indices = indices[np.diff(indices, prepend=-1) != 0]
            parents[indices] = self._combine.reduce(level.take(indices, 0), 1)

    def fill(self, values: np.ndarray) -> None:
        """Set the first `len(values)` leaves."""
        count = len(values)
        self.leaves[:count] = values
        for level, parents in zip(self._levels, self._flat[1:], strict=True):
            count = -(-count // _FAN_OUT)
            parents[:count] = self._combine.reduce(level[:count], 1)


class SumTree(Tree):
    def __init__(self, size: int) -> None:
        super().__init__(size, np.add, np.float64)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves at these fractions of the running total. A leaf of zero is never found."""
        totals = np.zeros(len(self.top) + 1)
        self.top.cumsum(out=totals[1:])
        remainders = np.minimum(fractions, _JUST_BELOW_ONE) * totals[-1]
        nodes = totals.searchsorted(remainders, "right") - 1
        remainders -= totals[nodes]
        rows, running = np.arange(len(nodes)), np.zeros((len(nodes), _FAN_OUT + 1))
        for level in reversed(self._levels):
            level.take(nodes, 0).cumsum(1, out=running[:, 1:])
            # Rounding can carry a remainder past the last child that holds anything.
            remainders = np.minimum(remainders, running[:, -1] * _JUST_BELOW_ONE)
            children = (running > remainders[:, None]).argmax(1) - 1
            remainders -= running[rows, children]
            nodes = nodes * _FAN_OUT + children
        return nodes
