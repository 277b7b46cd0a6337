"""Examples that are not independent count once, so that intervals are not too narrow."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike


class Units:
    def __init__(self, labels: Sequence[int]) -> None:
        """Examples with the same label are one unit."""
        _, self.firsts, self.labels = np.unique(labels, return_index=True, return_inverse=True)

    def __len__(self) -> int:
        return len(self.firsts)

    def pool(self, values: ArrayLike) -> Float[np.ndarray, "... unit"]:
        """The mean within each unit, along the last axis."""
        by_example = np.moveaxis(np.asarray(values, float), -1, 0)
        sums = np.zeros((len(self), *by_example.shape[1:]))
        np.add.at(sums, self.labels, by_example)
        return np.moveaxis(sums, 0, -1) / np.bincount(self.labels)
