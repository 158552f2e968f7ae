"""Sums and likelihoods over every window of a series, by FFT. The windows are never stacked."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from plantwatch_export.ticc.toeplitz import Floats, Spectra, correlate, multiply

Flags = NDArray[np.bool_]

_ROWS_AT_ONCE = 4096  # keeps the working arrays in cache


@dataclass(frozen=True)
class Gaussian:
    """One cluster: `mean: [window, signals]`, and the precision's `blocks: [window, signals, signals]`."""

    mean: Floats
    blocks: Floats
    logdet: float


class Windows:
    """Every window of `series: [rows, signals]`; window i covers rows i to i + window - 1.

    A window is `whole` if it holds no NaN. The series is cut into overlapping pieces, each transformed once.
    """

    def __init__(self, series: Floats, window: int) -> None:
        self.window = window
        self.signals = series.shape[1]
        self.count = len(series) - window + 1
        present = np.asarray(np.isfinite(series).all(axis=1))
        missing = np.concatenate([[0], np.cumsum(~present)])
        self.whole: Flags = missing[window:] == missing[:-window]

        self._size = fft.next_fast_len(max(256, 8 * window), real=True)
        self._hop = self._size - 2 * (window - 1)  # windows per piece; the rest is overlap and room for the lags
        pieces = -(-self.count // self._hop)
        rows = np.zeros((pieces * self._hop + window - 1, self.signals))
        np.copyto(rows[: len(series)], series, where=present[:, None])
        view = sliding_window_view(rows, self._hop + window - 1, axis=0)[:: self._hop]
        self._rows = view.transpose(2, 0, 1)  # [rows of a piece, pieces, signals]
        self._spectra: Spectra = self._transform(self._rows)

    def moments(self, weights: NDArray[np.int8]) -> tuple[Floats, Floats]:
        """Sum the windows `[window, signals]`, and the block diagonals of their outer products, by `weights: [count]`.

        Pieces without weight cost nothing, so a cluster's sums are cheap to update as windows join (1) and leave (-1).
        """
        window = self.window
        length = len(self._rows)
        by_piece = np.pad(weights, (0, -self.count % self._hop)).reshape(-1, self._hop).T
        first = np.zeros((len(self._spectra), self.signals, 1), complex)
        second = np.zeros((len(self._spectra), self.signals, self.signals), complex)
        busy = np.flatnonzero(by_piece.any(axis=0))
        for batch in self._batches(len(busy)):
            pieces = busy[batch]
            rows = self._rows[:, pieces]
            spectra = self._spectra[:, pieces]
            weight = by_piece[:, pieces, None]
            # Two rows share the windows that begin by the earlier one, less those that end before the later one.
            begun = np.cumsum(np.pad(weight, ((window, window - 1), (0, 0), (0, 0))), axis=0, dtype=float)
            first += spectra.swapaxes(1, 2) @ self._transform(weight.astype(float)).conj()
            second += spectra.swapaxes(1, 2) @ self._transform(begun[window:] * rows).conj()
            second -= self._transform(begun[:length] * rows).swapaxes(1, 2) @ spectra.conj()
        return self._invert(first)[:window, :, 0], self._invert(second)[:window]

    def costs(self, cluster: Gaussian) -> Floats:
        """Return the negative log-likelihood of every window, less a constant that all clusters share.

        A window's quadratic form is the last one's, plus the entering row's terms, minus the leaving row's. Each set
        of terms is a convolution with the blocks.
        """
        window = self.window
        length = len(self._rows)
        own = cluster.blocks[0].diagonal()
        between = cluster.blocks.copy()
        between[0] = (between[0] - np.diag(own)) / 2
        coupled = np.flatnonzero(between.any(axis=(0, 1)) | between.any(axis=(0, 2)))  # often few, or none
        kernel = self._transform(2 * between[:, :, coupled]).conj()
        kernel = np.concatenate([self._transform(2 * between[:, coupled]).swapaxes(1, 2), kernel], axis=2)
        pull = multiply(cluster.blocks, cluster.mean)
        pull_kernel = self._transform(pull[:, :, None]).conj()

        forms = np.empty((self._rows.shape[1], self._hop))
        for batch in self._batches(len(forms)):
            rows, spectra = self._rows[:, batch], self._spectra[:, batch]
            entering = leaving = np.square(rows) @ own
            if len(coupled):
                lagged = self._invert(spectra @ kernel)[:length].reshape(length, -1, 2, len(coupled))
                entering, leaving = entering + np.einsum("tpsn,tpn->stp", lagged, rows.take(coupled, axis=2))
            steps = entering.copy()
            steps[window:] -= leaving[:-window]
            linear = self._invert(spectra @ pull_kernel)[: self._hop, :, 0]
            forms[batch] = (np.cumsum(steps, axis=0)[window - 1 :] - 2 * linear).T
        return (forms.ravel()[: self.count] + (float(np.vdot(cluster.mean, pull)) - cluster.logdet)) / 2

    def _batches(self, pieces: int) -> Iterator[slice]:
        step = max(8, _ROWS_AT_ONCE // self._size)
        return (slice(start, start + step) for start in range(0, pieces, step))

    def _transform(self, values: Floats) -> Spectra:
        spectra: Spectra = fft.rfft(values, self._size, axis=0)
        return spectra

    def _invert(self, spectra: Spectra) -> Floats:
        values: Floats = fft.irfft(spectra, self._size, axis=0)
        return values


def centre(count: int, total: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Turn the `moments` of `count` windows into their mean and the block-diagonal sums of their covariance."""
    mean = total / count
    sums = products / count - correlate(mean[:, :, None], mean[:, :, None])
    sums[0] = (sums[0] + sums[0].T) / 2
    return mean, sums
