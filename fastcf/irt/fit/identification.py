"""EM for a log whose answers may not show the unit of the scale, as an adaptive test's do not."""

from dataclasses import replace

from fastcf.checks import warn
from fastcf.irt.fit.allowances import Allowance, Fit
from fastcf.irt.fit.exposure import Targeting
from fastcf.numerics import ramp

# The unit is held more and more between each pair of values, which were chosen on bench/designs.py.
_TARGETED = 0.04, 0.06  # of `Targeting.share`
_FOLLOWING = 0.8, 0.9  # of `Prior.targeting`
_SHRUNK, _COLLAPSED = (0.9, 0.8), (0.7, 0.4)  # of `Estimate.unit`
# In log-likelihood for each user. In adaptive tests of 12 to 25 items, a collapse gains under 0.03.
_CONVINCING_GAIN = 0.03, 0.1
_CYCLES_TO_TELL = 40


def converge(unfitted: Fit) -> Fit:
    """Run EM to its end.

    If each item is chosen so that its taker has an even chance, the answers look like tosses of a
    coin. Then a scale on which all users are alike fits as well as the true one, and the likelihood
    slides towards it. The order of the items still follows from who was given what, so with priors
    the unit is held at its usual size, and the rest is estimated.
    """
    free, spec = unfitted.run(cycles=_CYCLES_TO_TELL), unfitted.spec
    if spec.is_anchored or not ramp(free.estimate.unit, *_SHRUNK):
        return _finished(free)
    if not (weight := ramp(share := Targeting.of(free.sample, free.point).share, *_TARGETED)):
        return _finished(free)
    held = unfitted.run(replace(spec, unit_is_held=True, priors=True))
    free = held.run(spec, cycles=_CYCLES_TO_TELL)
    gain = (free.result.log_likelihood - held.result.log_likelihood) / spec.n_users
    shrunk, collapsed = (ramp(free.estimate.unit, *each) for each in (_SHRUNK, _COLLAPSED))
    weight *= max(collapsed, shrunk * (1 - ramp(gain, *_CONVINCING_GAIN)))
    if not (weight := weight * ramp(held.estimate.prior.targeting, *_FOLLOWING)):
        return _finished(free)
    if not spec.priors:
        return _finished(free).noting("adaptive", Allowance(share))
    if weight < 1:
        between = weight * held.estimate.flat() + (1 - weight) * _finished(free).estimate.flat()
        held = held.moved_to(spec.nearest(between, held.estimate))
    return held.noting("adaptive", Allowance(share, weight=weight))


def released(fit: Fit) -> Fit:
    """For `converge` to judge again, under another model."""
    others = {name: each for name, each in fit.allowances.items() if name != "adaptive"}
    return replace(fit, spec=replace(fit.spec, unit_is_held=False), allowances=others)


def _finished(fit: Fit) -> Fit:
    so_far = fit.result.n_iter
    if fit.result.change <= fit.tol or so_far >= fit.max_iter:
        return fit
    result = fit.run(cycles=fit.max_iter - so_far).result
    return replace(fit, result=result._replace(n_iter=so_far + result.n_iter))


def warn_of_the_unit(fit: Fit) -> None:
    if "adaptive" not in fit.allowances:
        return
    remedy = (
        "It is held at the usual size: discriminations average 1, and abilities have a standard "
        "deviation of 1."
        if fit.spec.priors
        else "Without priors it shrinks towards nothing: use priors=True."
    )
    warn(
        "Items were matched to their users so closely, as in an adaptive test, that the answers "
        f"cannot show the unit of the scale. {remedy} To measure it, give some items at random, or "
        "pass fixed_items."
    )
