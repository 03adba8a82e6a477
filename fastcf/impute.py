"""Drop-in replacements for scikit-learn's `KNNImputer` and `nan_euclidean_distances`."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.metrics.pairwise import check_pairwise_arrays, pairwise_distances
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fastcf.arrays import Array, Floats
from fastcf.checks import check_choice, check_count, check_memory
from fastcf.data.frames import as_pandas
from fastcf.kernels.neighbours import imputation
from fastcf.kernels.neighbours.matrix import Matrix
from fastcf.kernels.runtime.threads import thread_count
from fastcf.numerics import FLAGS, check_flag
from fastcf.registry import public

_FLOAT_TYPES = (np.float64, np.float32, np.float16)


def nan_euclidean_distances(
    X: Any,
    Y: Any = None,
    *,
    squared: bool = False,
    missing_values: Any = np.nan,
    copy: bool = True,
    n_jobs: int | None = None,
) -> Array:
    """Euclidean distances between the rows of X and Y that ignore missing values.

    The distance is sqrt(n_columns / n_shared * sum over shared columns of (x - y) ** 2), and NaN
    for rows that share no column. The parameters are scikit-learn's, with `n_jobs` for the number
    of threads. The inputs are never changed, whatever `copy` is.

    Examples
    --------
    >>> nan_euclidean_distances([[0, 1], [1, np.nan]], squared=True)
    array([[0., 2.],
           [2., 0.]])
    """
    check_flag("squared", squared)
    check_flag("copy", copy)
    X, Y = check_pairwise_arrays(
        _without_na(X), _without_na(Y), accept_sparse=False, ensure_all_finite=False
    )
    check_memory(X.itemsize * len(X) * len(Y), f"A {len(X):,} x {len(Y):,} matrix of distances")
    receivers = _matrix(X, missing_values)
    donors = receivers if Y is X else _matrix(Y, missing_values)
    out = np.empty((len(X), len(Y)), X.dtype)
    imputation.nan_distances(receivers, donors, squared, out, thread_count(n_jobs))
    return out


@public
class KNNImputer(TransformerMixin, BaseEstimator):
    """Fill each missing value from the k nearest rows that have it.

    It takes the parameters of `sklearn.impute.KNNImputer` and gives its results, with one
    difference: rows tied at the k-th distance share the remaining places, so the result does not
    depend on the order of the rows or on the CPU.

    Parameters
    ----------
    missing_values : number, default NaN
    n_neighbors : int
    weights : {"uniform", "distance"} or callable
        A callable maps an (n, k) array of distances, with NaN for no donor, to weights.
    metric : "nan_euclidean" or callable
        A callable takes two rows and `missing_values`, and runs at the speed of Python.
    copy : bool
        If False, fill the input in place where possible.
    add_indicator : bool
        Append a column of 0 and 1 for each feature that had missing values in `fit`.
    keep_empty_features : bool
        Keep, as zeros, the features that had no values in `fit`.
    n_jobs : int, optional
        Threads; all cores by default.
    progress : bool, optional
        Whether to show a progress bar. By default, long work on a terminal shows one.

    Examples
    --------
    >>> import numpy as np
    >>> from fastcf import KNNImputer
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, 2], [3, 4], [2, np.nan], [9, 9]])[2]
    array([2., 3.])
    """

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: str | Callable[[Floats], Floats] | None = "uniform",
        metric: str | Callable[..., float] = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ):
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the rows of X as donors."""
        self._keep(self._read(X, reset=True))
        return self

    def transform(self, X: Any) -> Array:
        """X with its missing values filled."""
        check_is_fitted(self)
        return self._fill(self._read(X, reset=False, copy=self.copy, force_writeable=True))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, then `transform`, reading X once."""
        matrix = self._read(X, reset=True, copy=self.copy, force_writeable=True)
        self._keep(matrix)
        return self._fill(matrix)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives."""
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        added = [self.indicator_.get_feature_names_out(names)] if self.indicator_ else []
        return np.concatenate([names[self._valid_mask | self.keep_empty_features], *added])

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if donors := state.pop("_donors", None):
            state["donors"] = donors.to_pickle()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "_donors" in state:  # the first release pickled the object itself
            state["donors"] = vars(state["_donors"])
        if "donors" in state:
            state["_donors"] = Matrix.restored(**state.pop("donors"))
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = _is_nan(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        check_count("n_neighbors", self.n_neighbors)
        if not callable(self.weights):
            check_choice("weights", self.weights, ["uniform", "distance", None])
        if not callable(self.metric):
            check_choice("metric", self.metric, ["nan_euclidean"])
        for name in "copy", "add_indicator", "keep_empty_features":
            check_flag(name, getattr(self, name))
        check_choice("progress", self.progress, [*FLAGS, None])
        thread_count(self.n_jobs)

    @property
    def _valid_mask(self) -> Array:
        return self._donors.column_counts > 0

    def _read(self, X: Any, **options: bool) -> Matrix:
        self._check_parameters()
        values = validate_data(
            self, as_pandas(X), dtype=_FLOAT_TYPES, ensure_all_finite=False, **options
        )
        return _matrix(values, self.missing_values)

    def _keep(self, donors: Matrix) -> None:
        self._donors = donors.detached() if self.copy else donors
        self.indicator_ = None
        if self.add_indicator:
            indicator = MissingIndicator(missing_values=self.missing_values, error_on_new=False)
            self.indicator_ = indicator.set_output(transform="default").fit(donors.values)

    def _fill(self, receivers: Matrix) -> Array:
        X, valid = receivers.values, self._valid_mask
        indicators = [self.indicator_.transform(X)] if self.indicator_ else []
        imputation.knn_impute(
            receivers,
            self._donors,
            self.n_neighbors,
            self.weights or "uniform",
            thread_count(self.n_jobs),
            metric=self._measure if callable(self.metric) else None,
            progress=self.progress,
        )
        if self.keep_empty_features:
            X[:, ~valid] = 0
        elif not valid.all():
            X = X[:, valid]
        return np.hstack([X, *indicators]) if indicators else X

    def _measure(self, receivers: Array, donors: Array) -> Floats:
        return pairwise_distances(
            receivers,
            donors,
            metric=self.metric,
            missing_values=self.missing_values,
            ensure_all_finite=_finiteness(self.missing_values),
        )


def _without_na(table: Any) -> Any:
    """A data frame's values with NaN for its gaps. Anything else is unchanged."""
    table = as_pandas(table)
    if not hasattr(table, "columns"):
        return table
    return check_array(table, dtype=_FLOAT_TYPES, ensure_all_finite=False)


def _is_nan(missing_values: Any) -> bool:
    return missing_values is None or pd.isna(missing_values) is True


def _finiteness(missing_values: Any) -> bool | str:
    if _is_nan(missing_values):
        return "allow-nan"
    if not isinstance(missing_values, Real):
        raise ValueError(f"missing_values must be a number or NaN; got {missing_values!r}.")
    return True


def _matrix(values: Array, missing_values: Any) -> Matrix:
    allows_nan = _finiteness(missing_values) == "allow-nan"
    matrix = Matrix(values, np.nan if allows_nan else missing_values)
    # An infinity spoils its column's mean, so a clean matrix needs no second pass.
    if not (allows_nan and np.isfinite(matrix.column_means).all()):
        assert_all_finite(values, allow_nan=allows_nan, input_name="X")
    return matrix
