"""TICC's outer loop: fit a Gaussian to each cluster, reassign the windows, and repeat until they stay."""

import numpy as np
from numpy.typing import NDArray

from plantwatch_export.ticc.lasso import ROUGH_GAP, Admm, refine
from plantwatch_export.ticc.viterbi import Labels, viterbi
from plantwatch_export.ticc.windows import Gaussian, Windows, centre

_SETTLED = 0.01  # a cluster is refitted once this share of its windows has changed


class _Cluster:
    """One cluster's members and running sums, and its Gaussian as last fitted."""

    gaussian: Gaussian

    def __init__(self, windows: Windows, sparsity: float) -> None:
        self._windows, self._sparsity = windows, sparsity
        self._admm = Admm(sparsity)
        self._members = np.zeros(windows.count, np.int8)
        self._total = np.zeros((windows.window, windows.signals))
        self._products = np.zeros((windows.window, windows.signals, windows.signals))
        self._exact = False

    def update(self, members: NDArray[np.int8], exact: bool) -> bool:
        """Refit to these members, unless it would change next to nothing. Say whether it was refitted."""
        change = members - self._members
        count = int(np.count_nonzero(members))
        if not count or (exact == self._exact and np.count_nonzero(change) <= _SETTLED * count):
            return False
        total, products = self._windows.moments(change)
        self._total += total
        self._products += products
        mean, sums = centre(count, self._total, self._products)
        if not exact:
            blocks, logdet = self._admm.solve(sums, ROUGH_GAP)
        else:
            blocks = self.gaussian.blocks if self._exact else self._admm.solve(sums)[0]
            blocks, logdet = refine(blocks, sums, self._sparsity)
        self.gaussian = Gaussian(mean, blocks, logdet)
        self._members, self._exact = members, exact
        return True


class Fit:
    """The descent from a starting assignment, `start: [windows]`."""

    def __init__(self, windows: Windows, start: Labels, sparsity: float, switch_cost: float) -> None:
        self.labels = np.full(windows.count, -1)
        self.labels[windows.whole] = np.unique(start[windows.whole], return_inverse=True)[1]
        self.rounds = 0
        self._windows, self._sparsity, self._switch_cost = windows, sparsity, switch_cost
        self._clusters = [_Cluster(windows, sparsity) for _ in range(self.labels.max() + 1)]
        self._costs = np.empty((len(self._clusters), windows.count))
        self._reseeded: set[int] = set()

    @property
    def gaussians(self) -> list[Gaussian]:
        return [cluster.gaussian for cluster in self._clusters]

    def run(self, rounds: int, *, exact: bool = False) -> bool:
        """Run at most this many rounds, and say whether the assignment has settled."""
        for _ in range(rounds):
            labels = self._reseed()
            stale = [k for k, c in enumerate(self._clusters) if c.update((labels == k).astype(np.int8), exact)]
            if not stale:
                return True
            for k in stale:
                self._costs[k] = self._windows.costs(self._clusters[k].gaussian)
            self.labels, _ = viterbi(self._costs, self._windows.whole, self._switch_cost)
            self.rounds += 1
        return False

    def _reseed(self) -> Labels:
        """Give an empty cluster one more chance, on the stretch of windows that the others explain worst."""
        sizes = np.bincount(self.labels + 1, minlength=len(self._clusters) + 1)[1:]
        empty = sorted(set(np.flatnonzero(sizes == 0).tolist()) - self._reseeded)
        if not empty:
            return self.labels
        whole = np.flatnonzero(self._windows.whole)
        length = max(1, len(whole) // (8 * len(self._clusters)))
        misfit = np.concatenate([[0], np.cumsum(self._costs[self.labels[whole], whole])])
        worst = int(np.argmax(misfit[length:] - misfit[:-length]))
        labels = self.labels.copy()
        labels[whole[worst : worst + length]] = empty[0]
        self._reseeded.add(empty[0])
        return labels
