"""Items with ordered categories, all of one size. Parameters are [slope, intercepts...] by item."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

Floats = NDArray[np.float64]


def log_table(parameters: Floats, graded: bool, nodes: Floats) -> Floats:
    """The log-probability of each category, as [item, category, node]."""
    x = parameters[0, :, None, None] * nodes + parameters[1:].T[:, :, None]
    if graded:
        return np.log(-np.diff(expit(x), axis=1, prepend=1, append=0))
    return log_softmax(np.pad(x, [(0, 0), (1, 0), (0, 0)]).cumsum(axis=1), axis=1)


def item_derivatives(
    parameters: Floats, graded: bool, nodes: Floats, counts: Floats
) -> tuple[Floats, Floats]:
    """The gradient and minus the Hessian of sum(counts * log_table). The item is the last axis."""
    chances, n_steps = np.exp(log_table(parameters, graded, nodes)), len(parameters) - 1
    reach = chances[:, :0:-1].cumsum(axis=1)[:, ::-1]
    if graded:  # P(k) = F_k - F_k+1
        sides = np.eye(n_steps + 1, n_steps, -1) - np.eye(n_steps + 1, n_steps)
        rise = reach * (1 - reach)
        by_x = np.einsum("kj,ikq->ijq", sides, counts / chances) * rise
        in_x = np.einsum("kj,kl,ikq->ijlq", sides, sides, counts / chances**2)
        in_x *= rise[:, :, None] * rise[:, None]
        in_x -= np.einsum("jl,ijq->ijlq", np.eye(n_steps), by_x * (1 - 2 * reach))
    else:
        n, later = counts.sum(axis=1)[:, None], np.maximum.outer(*[np.arange(n_steps)] * 2)
        by_x = counts[:, :0:-1].cumsum(axis=1)[:, ::-1] - n * reach
        in_x = n[:, None] * (reach[:, later] - reach[:, :, None] * reach[:, None])
    chain = np.concatenate([  # the derivative of each x in each parameter
        np.broadcast_to(nodes, (1, n_steps, len(nodes))),
        np.broadcast_to(np.eye(n_steps)[:, :, None], (n_steps, n_steps, len(nodes))),
    ])  # fmt: skip
    hessian = np.einsum("pjq,ijlq,rlq->pri", chain, in_x, chain, optimize=True)
    return np.einsum("pjq,ijq->pi", chain, by_x), hessian
