"""Earlier states of the IRT models, each as the next version holds it."""

from typing import Any

import numpy as np

from fastcf.data.ids import Vocabulary
from fastcf.irt.fit.calibration import LogFacts
from fastcf.irt.model.categories import Categories
from fastcf.irt.model.coding import Coding
from fastcf.irt.model.families import BINARY, GRADED, PARTIAL_CREDIT
from fastcf.irt.model.families.priors import Prior
from fastcf.irt.model.population import Background, Exposure
from fastcf.irt.model.sampling import Sampling
from fastcf.irt.model.users import NO_MARKING
from fastcf.irt.multi.structure import BY_SKILLS, GENERAL
from fastcf.storage.state import state_of

NAMES_IN_VERSION_1 = frozenset({
    "users", "items", "answers", "base_rate", "item_rates", "training", "estimate", "given", "free",
    "priors", "uses_priors", "scale", "population", "population_is_given", "log_likelihood", "aic",
    "bic", "converged", "n_iter",
})  # fmt: skip


def from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It had one normal population, and a prior that took no notice of targeting."""
    population = state.pop("population")
    state["moments"], state["landmarks"] = population[:, None], np.tile(population, (3, 1))
    state["prior"] = np.append(state.pop("priors"), 0.0)
    state["group_names"], state["terms"], _ = Coding.plain()
    state["user_groups"], state["user_terms"] = Background.alike(len(state["users"]))[:2]
    return state | {"coefficients": np.zeros(0), "unit_is_held": False, "kept": {}}


def from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """It had everything side by side, with an untyped dict for what outlives the answers."""

    def named(names: str, values: Any) -> dict[str, Any]:
        return dict(zip(names.split(), values, strict=True))

    def unchanged(names: str) -> dict[str, Any]:
        return {name: state[name] for name in names.split()}

    kept, n_items, scale = state["kept"], len(state["items"]), state["scale"]
    family = BINARY if "sizes" not in state else GRADED if state["is_graded"] else PARTIAL_CREDIT
    pooled, ungrouped, grid = state["landmarks"].tolist()
    calibration = unchanged("items given") | {
        "categories": state_of(_categories(state)),
        "families": np.full(n_items, family, np.uint8),
        "parameters": state["estimate"],
        "population": named("means spreads", state["moments"]) | {
            "coefficients": state["coefficients"],
            "pooled": named("mean sd", pooled),
            "ungrouped": named("mean sd", ungrouped),
            "grid": named("centre unit", grid),
        },
        "prior": state_of(Prior(*state["prior"].tolist())),
        "coding": {"groups": state["group_names"], "terms": state["terms"]},
        "constraints": unchanged("population_is_given unit_is_held") | {
            "free": state["free"] != 0,
            "priors": state["uses_priors"],
            "is_anchored": {"both": False, "mean": False, "neither": True}[scale],
            "has_unit_spread": scale == "both",
        },
        "repeat_correlation": 0.0,
        "sampling": state_of(Sampling()),
        "panel": None,
        "facts": state_of(LogFacts.none(n_items)),
        "convergence": unchanged("log_likelihood aic bic converged n_iter"),
    }  # fmt: skip
    background = state_of(Background.alike(len(state["users"])))
    background |= {"group": state["user_groups"], "covariates": state["user_terms"]}
    held = {"ids": state["users"], "answers": state["answers"], "background": background}
    store = {
        "held": held | {"marking": state_of(NO_MARKING)},
        "training": state["training"],
        "training_marking": state_of(NO_MARKING),
        "n_on_cluster": kept.get("n_users_on_cluster", 0),
    }
    summary = {
        "items": kept.get("items_"),
        "groups": kept.get("groups_"),
        "coefficients": kept.get("coefficients_"),
        "reliability": kept.get("reliability_"),
        "alpha": kept.get("alpha_"),
        "cohort": named("mean sd", pooled),
        "raters": None,
        "covariance": None,
        "density": None,
        "loadings": kept.get("_loadings", np.zeros((n_items, 0))),
        "score_range": kept.get("_score_range", np.arange(2.0)),
    }
    return {"calibration": calibration, "store": store, "summary": summary if kept else None}


def from_version_3(state: dict[str, Any]) -> dict[str, Any]:
    """It had no exposure and no long scales. Its booklets stay groups, and its bands stay bands."""
    population = state["calibration"]["population"]
    population["exposure"] = state_of(Exposure.none(len(population["means"])))
    state["calibration"]["facts"]["allowances"] = LogFacts.none(0).allowances
    state["calibration"]["facts"]["answers_to_an_item"] = 0.0
    state["calibration"]["gains"] = np.zeros(len(state["calibration"]["families"]))
    state["calibration"]["coding"]["shrunk"] = None
    if state["summary"] is not None:
        state["summary"]["exposure_error"] = 0.0
    return _with_unexposed_users(state)


def several_from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """`MultiIRT` had one standard population and no raters, and counted repeats once."""
    calibration, summary = state["calibration"], state["summary"]
    structure = calibration["parameters"]["structure"]
    n_main = 1 if structure["kind"] == GENERAL else len(structure["names"])
    effects = {
        "regression": np.zeros((1, n_main)),
        "log_spreads": np.zeros((1, n_main if structure["kind"] == BY_SKILLS else 1)),
    }
    population = effects | {"shares": np.ones(1)}
    calibration["parameters"] |= {
        "population": population,
        "repeat_correlation": 1.0,
        "panel": None,
    }
    calibration |= {"coding": state_of(Coding.plain()), "sampling": state_of(Sampling())}
    calibration |= {"explained": np.zeros((n_main, n_main)), "has_retries": False}
    if summary is not None:
        summary["errors"] |= effects
        summary |= {
            "group_sizes": np.full(1, float(calibration["n_users"])),
            "rater_counts": np.zeros((2, 0)),
        }
    return _with_unexposed_users(state)


def _with_unexposed_users(state: dict[str, Any]) -> dict[str, Any]:
    """Nor was anything shrunk, or known of the items."""
    background = state["store"]["held"]["background"]
    background["exposure"] = np.zeros((len(background["group"]), 0))
    background["doubt"] = np.zeros(len(background["group"]))
    state["calibration"]["explanation"] = None
    state["store"]["namesakes"] = Vocabulary.empty()
    return state | {"new_items": None}


FROM_VERSION = {1: from_version_1, 2: from_version_2, 3: from_version_3}


def _categories(state: dict[str, Any]) -> Categories:
    """With no maximum stated, an item was out of its highest score, even if that was under 1."""
    if "sizes" not in state:
        return Categories.right_or_wrong(len(state["items"]))
    sizes, scores, stated = state["sizes"], state["scores"], state["ceilings"]
    maxima = np.fmax(scores[sizes.cumsum(dtype=np.intp) - 1], stated)
    return Categories(sizes, scores, state["floors"], maxima, ~np.isnan(stated))
