"""The EDDM's forward and reverse processes (EA6D, Eq. 1 and 2), on NumPy arrays or PyTorch tensors.

g0 is the pure render's latent, r0 the image's, d = r0 − g0 the environment, and n standard normal noise.
"""

from typing import Any


def compute_forward_state(pure_latent: Any, environment: Any, noise: Any, t: Any) -> Any:
    """Return g_t = g0 + t·d + √t·n."""
    return pure_latent + t * environment + t**0.5 * noise


def apply_reverse_step(state: Any, environment: Any, noise: Any, t: float, u: float, step_noise: Any) -> Any:
    """Return g_u from g_t, for u < t, given estimates of d and n.

    √t·n is a Brownian motion, so at u it has mean (u/t)·√t·n and variance (t − u)·u/t. The paper omits the
    g_t term from this mean.
    """
    step = t - u
    return state - step * environment - step / t**0.5 * noise + (step * u / t) ** 0.5 * step_noise
