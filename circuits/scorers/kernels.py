"""The Gram matrix of rows that are far longer than they are many, and may be sparse."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy import sparse
from torch import Tensor

_BLOCK = 2**13


class Centred:
    """Rows less their mean, each entry scaled halfway to a variance of 1.

    Only a block of the entries that some row uses is dense at a time.
    """

    def __init__(self, rows: Sequence[Tensor], *, among_used: bool = False) -> None:
        """Halfway is between an entry's variance and the mean one: of all, or of the used."""
        self.width = len(rows[0])
        if rows[0].is_sparse:
            self._table = sparse.vstack([_row(row.coalesce()) for row in rows], format="csc")
            self._used = np.diff(self._table.indptr).nonzero()[0]
        else:
            self._table = torch.stack(list(rows)).numpy()
            self._used = self._table.any(0).nonzero()[0]
        self._mean, variances = torch.zeros(2, len(self._used))
        for at, block in self._blocks():
            self._mean[at], variances[at] = block.mean(0), block.var(0)
        usual = variances.sum() / max(len(self._used) if among_used else self.width, 1)
        scales = (variances + usual + 1e-12) ** -0.25
        self._scales = scales / ((variances * scales**2).sum() + 1e-12).sqrt()
        self._count = len(rows)

    def _blocks(self) -> Iterator[tuple[slice, Float[Tensor, "row entry"]]]:
        for start in range(0, len(self._used), _BLOCK):
            block = self._table[:, self._used[at := slice(start, start + _BLOCK)]]
            yield at, torch.from_numpy(block.toarray() if sparse.issparse(block) else block)

    def _scaled(self) -> Iterator[tuple[slice, Float[Tensor, "row entry"]]]:
        return ((at, (rows - self._mean[at]) * self._scales[at]) for at, rows in self._blocks())

    def gram(self) -> Float[Tensor, "row row"]:
        """Its variances sum to 1."""
        total = torch.zeros(self._count, self._count)
        for _, rows in self._scaled():
            total.addmm_(rows, rows.T)
        return total

    def weights(self, duals: Float[Tensor, " row"]) -> tuple[Float[Tensor, " entry"], float]:
        """With its bias, the linear score of a new row that sums its products with these."""
        weights = torch.zeros(self.width)
        for at, rows in self._scaled():
            weights[self._used[at]] = duals @ rows * self._scales[at]
        return weights, -float(weights[self._used] @ self._mean)


def _row(row: Tensor) -> sparse.csr_array:
    values, entries = row.values().numpy(), row.indices()[0].numpy()
    return sparse.csr_array((values, entries, [0, len(values)]), (1, len(row)))
