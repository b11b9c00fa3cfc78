"""NPA: the network partition algorithm (Algorithm 1 of the TSDA paper)."""

import numpy as np
import scipy

from dammodels.data import Floats

_STEPS = 25  # of gradient descent on equation 8, between two updates of the target
_MOMENTUM = 0.9
_MAX_ROUNDS = 20
_TOLERANCE = 0.002  # share of points that may still change region when the rounds stop


def target(predicted: Floats, prior: Floats) -> Floats:
    """Equation 7 with a prior h: q_ij ∝ p_ij (h_j / Σ_i p_ij)^½. A uniform prior gives the paper's form."""
    weighted = predicted * np.sqrt(prior / np.maximum(predicted.sum(axis=0), 1e-12))
    return weighted / weighted.sum(axis=1, keepdims=True)


def npa(latent: Floats, start: Floats, prior: Floats | None = None) -> Floats:
    """Each point's probability of each region, as (points, regions).

    `latent` is (points, features), scaled so that a region's spread is about 1. `start` is the first target Q,
    and `prior` is each region's expected share of the points (default: equal). Equation 1 is the model:
    p_i = softmax(Θᵀz_i), where z has a constant appended. The target Q and then Θ are updated in turn.
    """
    prior = np.ones(start.shape[1]) if prior is None else prior
    centres = start.T @ latent / start.sum(axis=0)[:, None]
    z = np.column_stack([latent, np.ones(len(latent))])
    theta = np.vstack([centres.T, -(centres**2).sum(axis=1) / 2])  # at first, the nearest centre
    # The curvature of equation 8 is at most ZᵀZ / 2, so a step through this inverse cannot overshoot.
    descent = 2 * np.linalg.pinv(z)

    wanted, label = start, start.argmax(axis=1)
    for round_ in range(_MAX_ROUNDS):
        velocity = np.zeros_like(theta)
        for _ in range(_STEPS):
            velocity = _MOMENTUM * velocity + descent @ (wanted - scipy.special.softmax(z @ theta, axis=1))
            theta += velocity
        predicted = scipy.special.softmax(z @ theta, axis=1)
        before, label = label, predicted.argmax(axis=1)
        if round_ and np.mean(label != before) <= _TOLERANCE:
            break
        wanted = target(predicted, prior)
    return predicted
