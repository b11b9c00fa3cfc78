"""TSDA: the time-series denoising autoencoder, which compresses each point's series to 15 numbers.

A series is folded into a matrix and mixed with Gaussian noise. Convolutions and max-pooling lead to the code, and
up-sampling and convolutions lead back. Unlike in the paper, gaps are left out of the loss.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from math import prod, sqrt
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dammodels.data import Floats, Mask
from dammodels.regions.series import CODE

NOISE = 0.05  # added to the input, which has variance 1
_CHANNELS = (1, 8, 16, 16)
_BATCH = 32
_LEARNING_RATE = 0.004


class Autoencoder(NamedTuple):
    """The trained network. All its weights are one flat vector, which is what is stored."""

    shape: tuple[int, int]  # of the matrix that a series is folded into; both are multiples of 8
    weights: NDArray[np.float32]

    def encode(self, values: Floats) -> Floats:
        """(points, steps) to (points, CODE)."""
        with _device() as device, torch.no_grad():
            layers = _layers(torch.tensor(self.weights, device=device), self.shape)
            return _encode(layers, _fold(values, self.shape, device)).cpu().double().numpy()

    def decode(self, codes: Floats) -> Floats:
        with _device() as device, torch.no_grad():
            layers = _layers(torch.tensor(self.weights, device=device), self.shape)
            matrices = _decode(layers, torch.tensor(codes, dtype=torch.float32, device=device), self.shape)
            return matrices.flatten(1).cpu().double().numpy()


def untrained(shape: tuple[int, int], seed: int = 0) -> Autoencoder:
    rng = np.random.default_rng(seed)
    parts = []
    for size in _sizes(shape):
        parts += [rng.normal(0, 1 / sqrt(prod(size[1:])), prod(size)), np.zeros(size[0])]
    return Autoencoder(shape, np.concatenate(parts).astype(np.float32))


def train(
    start: Autoencoder, values: Floats, seen: Mask, *, steps: int, noise: float = NOISE, seed: int = 0
) -> Autoencoder:
    """Minimise the squared error of the reconstruction where `seen`. Both arrays are (points, steps)."""
    rng = np.random.default_rng(seed)
    with _device() as device:
        clean, mask = _fold(values, start.shape, device), _fold(seen, start.shape, device)
        weights = torch.tensor(start.weights, device=device, requires_grad=True)
        momentum, energy = torch.zeros_like(weights), torch.zeros_like(weights)
        for step in range(1, steps + 1):
            batch = torch.from_numpy(rng.permutation(len(values))[:_BATCH]).to(device)
            target, counted = clean[batch], mask[batch]
            noisy = target + noise * torch.from_numpy(rng.standard_normal(target.shape, np.float32)).to(device)
            layers = _layers(weights, start.shape)
            error = _decode(layers, _encode(layers, noisy), start.shape) - target
            (gradient,) = torch.autograd.grad((error**2 * counted).sum() / counted.sum().clamp(min=1), weights)

            # Adam, written out because importing torch.optim takes longer than a small dam's whole refresh.
            momentum.lerp_(gradient, 0.1)
            energy.lerp_(gradient**2, 0.01)
            rate = _LEARNING_RATE * min(step / 20, 1) * (1 - step / (steps + 1))
            with torch.no_grad():
                weights -= rate / (1 - 0.9**step) * momentum / ((energy / (1 - 0.99**step)).sqrt() + 1e-8)
        return Autoencoder(start.shape, weights.detach().cpu().numpy())


Layers = list[tuple[Tensor, Tensor]]


def _encode(layers: Layers, matrices: Tensor) -> Tensor:
    for weight, bias in layers[:3]:
        matrices = functional.elu(functional.max_pool2d(functional.conv2d(matrices, weight, bias, padding=1), 2))
    return functional.linear(matrices.flatten(1), *layers[3])


def _decode(layers: Layers, codes: Tensor, shape: tuple[int, int]) -> Tensor:
    matrices = functional.linear(codes, *layers[4]).reshape(len(codes), -1, shape[0] // 8, shape[1] // 8)
    for weight, bias in layers[5:]:
        larger = functional.interpolate(functional.elu(matrices), scale_factor=2)
        matrices = functional.conv2d(larger.contiguous(memory_format=torch.channels_last), weight, bias, padding=1)
    return matrices


def _sizes(shape: tuple[int, int]) -> list[tuple[int, ...]]:
    """Each layer's weight, outputs first: three convolutions, two dense layers about the code, three convolutions."""
    pairs = list(pairwise(_CHANNELS))
    pooled = _CHANNELS[-1] * prod(shape) // 64
    down = [(wide, narrow, 3, 3) for narrow, wide in pairs]
    up = [(narrow, wide, 3, 3) for narrow, wide in reversed(pairs)]
    return [*down, (CODE, pooled), (pooled, CODE), *up]


def _layers(weights: Tensor, shape: tuple[int, int]) -> Layers:
    sizes = _sizes(shape)
    parts = weights.split([length for size in sizes for length in (prod(size), size[0])])
    return [(weight.view(size), bias) for size, weight, bias in zip(sizes, parts[::2], parts[1::2], strict=True)]


def _fold(values: Floats | Mask, shape: tuple[int, int], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device).reshape(len(values), 1, *shape)


@contextmanager
def _device() -> Iterator[torch.device]:
    """A GPU if there is one. Otherwise one thread: more gain little here, and their number would alter the sums."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield torch.device("cuda" if torch.cuda.is_available() else "cpu")
    finally:
        torch.set_num_threads(threads)
