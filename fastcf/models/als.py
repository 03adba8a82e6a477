"""Matrix factorisation by alternating least squares."""

from typing import Annotated, Any

import numpy as np
from scipy.special import expit, logit

from fastcf.arrays import Array, Floats, Rows, Singles
from fastcf.checks import check_count, check_memory, check_number, require
from fastcf.data.grouping import keep_entries, transpose
from fastcf.kernels.factors.updates import Side, new_side, solve_side, widened, width_for
from fastcf.losses import losses
from fastcf.models.base import Unordered
from fastcf.models.parameters import generator
from fastcf.progress import track
from fastcf.registry import public
from fastcf.storage.state import Saved

_BIAS_L2 = 1.5
_SHARES_OF_NOISE = 0.6, 0.42, 0.3, 0.21, 0.15
_HELD_OUT_SHARE = 0.1
_TRIAL_ITERATIONS = 12
_PASSES_TO_FOLD_IN = 40
_PAIRS_AT_ONCE = 2**14
_SAFE = -1e4, 1e4  # products of such numbers fit single precision


@public
class ALS(Unordered):
    """P(correct) = sigmoid(user factors . item factors + user bias + item bias), by ridge fits.

    Each half-step bounds the logistic loss by a quadratic, and lowers that least-squares problem
    for every user or every item. So predictions are probabilities, with no clipping or calibration.

    Parameters
    ----------
    n_factors : int
    l2 : float, optional
        The penalty l2 / 2 * |factors|^2. By default, the best of five on a held-out tenth.
    n_iter : int
    random_state : int, optional
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    l2_ : float

    Examples
    --------
    >>> from fastcf import ALS, simulate
    >>> log = simulate(random_state=0).responses
    >>> ALS(random_state=0).fit(log[1000:]).score(log[:1000]) > 0.65
    True
    """

    _user_vectors: Annotated[Singles, Saved("users", "lanes", within=_SAFE)]
    _item_vectors: Annotated[Singles, Saved("items", "lanes", within=_SAFE)]
    l2_: Annotated[float, Saved(within=(1e-3, 1e30))]

    def __init__(
        self,
        n_factors: int = 8,
        *,
        l2: float | None = None,
        n_iter: int = 25,
        random_state: Any = None,
        n_jobs: int | None = None,
    ):
        self.n_factors = n_factors
        self.l2 = l2
        self.n_iter = n_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def check_parameters(self) -> None:
        check_count("n_factors", self.n_factors, low=0, high=510)
        check_count("n_iter", self.n_iter, high=10**6)
        if self.l2 is not None:
            check_number("l2", self.l2, 1e-3, 1e30)

    def _axis_lengths(self) -> dict[str, int]:
        return {"lanes": max(self._item_vectors.shape[1], 2)}

    def _check_state(self) -> None:
        super()._check_state()
        require((self._item_vectors[:, -2] == 1).all(), "ALS's constant lane is not 1")

    def _fit(self) -> None:
        n_bytes = 12 * (len(self._users) + len(self._items)) * width_for(self.n_factors)
        check_memory(n_bytes, f"n_factors={self.n_factors}")
        rng = generator(self.random_state)
        self.l2_ = self._choose_l2(rng) if self.l2 is None else float(self.l2)
        self._alternate(self._sides(self._answers), self.n_iter, rng)

    def _choose_l2(self, rng: np.random.Generator) -> float:
        answers = self._answers
        held = rng.random(len(answers.value)) < _HELD_OUT_SHARE
        sides, check = self._sides(keep_entries(answers, ~held)), keep_entries(answers, held)
        # The patterns that noise alone makes grow with the root of the length of a record.
        lengths = answers.lengths, np.bincount(answers.column)
        noise = sum(float(np.average(n, weights=n)) ** 0.5 for n in lengths)
        scores = {}
        for share in track(_SHARES_OF_NOISE, "Choosing l2"):
            self.l2_ = share * noise
            self._alternate(sides, _TRIAL_ITERATIONS, rng)
            scores[self.l2_] = -losses(self._predict(check.row, check.column), check.value).sum()
        return max(scores, key=scores.__getitem__)

    def _sides(self, answers: Rows) -> tuple[Side, Side]:
        by_item = transpose(answers, len(self._items))
        return new_side(answers, self.n_factors, True), new_side(by_item, self.n_factors, False)

    def _alternate(self, sides: tuple[Side, Side], n_iter: int, rng: np.random.Generator) -> None:
        (users, items), k = sides, self.n_factors
        users.vectors[:, : k + 1] = 0
        items.vectors[:, :k] = rng.normal(0, 0.3, (len(self._items), k))
        items.vectors[:, items.bias_lane] = logit(self._base_rate)
        user_prior, item_prior = self._prior(users, 0.0), self._prior(items, logit(self._base_rate))
        for _ in track(range(n_iter), "ALS"):
            solve_side(users, items.vectors, *user_prior, self._threads)
            solve_side(items, users.vectors, *item_prior, self._threads)
        self._user_vectors = users.vectors[:, : k + 2].copy()
        self._item_vectors = items.vectors[:, : k + 2].copy()

    def _prior(self, side: Side, mean_bias: float) -> tuple[Singles, Singles]:
        """The penalty's centre and weights, on the scale of the quadratic bound."""
        mean = np.zeros_like(side.vectors)
        precision = np.full(mean.shape[1], 4 * self.l2_, np.float32)
        mean[:, side.bias_lane], precision[side.bias_lane] = mean_bias, 4 * _BIAS_L2
        return mean, precision

    def _predict(self, users: Array, items: Array) -> Floats:
        logits = np.empty(len(users))
        for first in range(0, len(users), _PAIRS_AT_ONCE):
            part = slice(first, first + _PAIRS_AT_ONCE)
            vectors = self._user_vectors[users[part]], self._item_vectors[items[part]]
            logits[part] = np.einsum("ij,ij->i", *vectors)
        return expit(logits.clip(-30, 30))

    def _fold_in(self, users: Array, added: Array) -> None:
        n_lanes = self._item_vectors.shape[1]
        side = new_side(self._answers.select(users), n_lanes - 2, by_user=True)
        items, prior = widened(self._item_vectors), self._prior(side, 0.0)
        for _ in range(_PASSES_TO_FOLD_IN):
            solve_side(side, items, *prior, self._threads)
        self._user_vectors = self._with_user_rows(
            self._user_vectors, users, side.vectors[:, :n_lanes]
        )
