"""The classification peers: VLFeat's dense SIFT through ctypes, then coding with blocked BLAS products.

Needs Debian's libvlfeat1. The codebooks are random, which changes no timing: every search is exhaustive.
"""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p

import cv2
import numpy as np

STEP, BINS = 4, (4, 6, 8)
BLOCK = 1024
NEIGHBOURS = 5


class _Filter(ctypes.Structure):
    """The start of VlDsiftFilter, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("geometry", c_int * 13),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("count", c_int),
        ("length", c_int),
        ("frames", c_void_p),
        ("descriptors", POINTER(c_float)),
    )


class DenseSift:
    def __init__(self, width: int, height: int) -> None:
        self._library = library = ctypes.CDLL("libvl.so.1")
        library.vl_dsift_new_basic.restype = POINTER(_Filter)
        library.vl_dsift_process.argtypes = (POINTER(_Filter), c_void_p)
        library.vl_imsmooth_f.argtypes = (c_void_p, c_size_t, c_void_p, *[c_size_t] * 3, c_double, c_double)
        self._filters = [library.vl_dsift_new_basic(width, height, STEP, size) for size in BINS]
        for own in self._filters:
            own.contents.flat_window = 1
        self._smooth = np.empty((height, width), np.float32)

    def __call__(self, bgr: np.ndarray) -> list[np.ndarray]:
        """(N, 128) for each bin size, as views of VLFeat's own memory."""
        grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).astype(np.float32)
        (height, width), smooth, found = grey.shape, self._smooth.ctypes.data, []
        for size, own in zip(BINS, self._filters, strict=True):
            self._library.vl_imsmooth_f(
                smooth, width, grey.ctypes.data, width, height, width, *[size / 6] * 2
            )
            self._library.vl_dsift_process(own, smooth)
            found.append(np.ctypeslib.as_array(own.contents.descriptors, (own.contents.count, 128)))
        return found


def _blocks(scales: list[np.ndarray]) -> list[np.ndarray]:
    return [scale[at : at + BLOCK] for scale in scales for at in range(0, len(scale), BLOCK)]


class Llc:
    """1,024 words and five neighbours, max-pooled over the whole picture."""

    def __init__(self, sift: DenseSift) -> None:
        self._sift = sift
        words = np.random.default_rng(0).random((1024, 128), np.float32) / 6
        self._words, self._gram = np.ascontiguousarray(words.T), words @ words.T
        self._half_norms = self._gram.diagonal() / 2

    def __call__(self, bgr: np.ndarray) -> np.ndarray:
        pooled = np.zeros(len(self._gram), np.float32)
        for block in _blocks(self._sift(bgr)):
            closeness = block @ self._words
            closeness -= self._half_norms
            rows = np.arange(len(block))
            nearest, dots = np.empty((len(block), NEIGHBOURS), int), np.empty((len(block), NEIGHBOURS), "f")
            # Five vectorised passes are several times as fast as `argpartition`.
            for rank in range(NEIGHBOURS):
                nearest[:, rank] = best = closeness.argmax(1)
                dots[:, rank] = closeness[rows, best] + self._half_norms[best]
                closeness[rows, best] = -np.inf
            local = self._gram[nearest[:, :, None], nearest[:, None]] - dots[:, :, None] - dots[:, None]
            local += np.einsum("nd,nd->n", block, block)[:, None, None] + np.eye(NEIGHBOURS, dtype="f") / 1000
            weights = np.linalg.solve(local, np.ones((len(block), NEIGHBOURS, 1), "f"))[..., 0]
            np.maximum.at(pooled, nearest.ravel(), (weights / weights.sum(1, keepdims=True)).ravel())
        return pooled


class Fisher:
    """PCA to 80, then the statistics of 256 Gaussians over the whole picture."""

    def __init__(self, sift: DenseSift) -> None:
        self._sift = sift
        random = np.random.default_rng(0)
        self._projection = random.standard_normal((128, 80), np.float32) / 10
        self._natural = random.standard_normal((160, 256), np.float32)  # Mild enough to make no denormals.
        self._constants = random.standard_normal(256, np.float32)

    def __call__(self, bgr: np.ndarray) -> np.ndarray:
        mass, moments = np.zeros(256, np.float32), np.zeros((256, 160), np.float32)
        for block in _blocks(self._sift(bgr)):
            reduced = block @ self._projection
            powers = np.hstack([reduced, reduced * reduced])
            posterior = powers @ self._natural
            posterior += self._constants
            posterior -= posterior.max(1, keepdims=True)
            np.exp(posterior, out=posterior)
            posterior /= posterior.sum(1, keepdims=True)
            mass += posterior.sum(0)
            moments += posterior.T @ powers
        return np.c_[mass, moments]
