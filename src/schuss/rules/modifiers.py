"""What goes around every rule: clipping, weight decay, cautious updates and averaging."""

from collections.abc import Callable, Set

from schuss.errors import InputError
from schuss.rules import ops
from schuss.rules.schedule import Schedule
from schuss.rules.settings import Decay, NonNegative, Positive, Setting, settings_of
from schuss.rules.shapes import SCALAR
from schuss.rules.state import State
from schuss.rules.values import Value, lift

CLIPPING = 0
"""The number of clipping's sum over the model. A rule's own sums count from 1."""


def modified(
    update: Callable[[Value, Value], Value],
    w: Value,
    g: Value,
    state: State,
    lr: float,
    *,
    weight_decay: NonNegative = 0.0,
    decoupled_weight_decay: bool = False,
    maximize: bool = False,
    clip: Positive | None = None,
    cautious: bool = False,
    ema_decay: Decay | None = None,
    schedule: Schedule | None = None,
) -> Value:
    """Apply `update(w, g)` within the modifiers. Whoever counts the run's steps applies the schedule to the rate."""
    before = w
    if clip is not None:
        g = clipped(g, clip)
    if maximize:
        g = -g
    if decoupled_weight_decay:
        w = w * (1 - lr * weight_decay)
    elif isinstance(weight_decay, Value):  # else the rule has a decay of its own
        g = g + weight_decay * w
    new = update(w, g)
    if not isinstance(new, Value):  # the tracer explains this mistake
        return new
    if cautious:
        new = cautiously(w, g, new)
    if ema_decay is None:
        return new
    if "average" in state.current:
        raise InputError('ema_decay needs the state "average", which this rule uses itself')
    state.declare("average", before)  # it may be switched on in the middle of a run
    return averaged(new, state, ema_decay)


def settings_for(own: Set[str], averages: bool) -> dict[str, Setting]:
    """The modifiers' settings that a rule gains, beside its own."""
    lacking = {*own, *["decoupled_weight_decay"] * ("weight_decay" in own), *["ema_decay"] * averages}
    return {name: setting for name, setting in settings_of(modified).items() if name not in lacking}


def clipped(g: Value, limit: float) -> Value:
    """Shrink all gradients alike until the whole model's has at most that norm, as `clip_grad_norm_` does."""
    norm = ops.sqrt(Value("model_sum", (ops.sum(g * g),), SCALAR, CLIPPING))
    return g * ops.minimum(limit / (norm + 1e-6), 1.0)


def cautiously(w: Value, g: Value, new: Value) -> Value:
    """Move only the weights whose step agrees with their gradient, and those further (Liang et al. 2024)."""
    # A small step would be lost in the rounding of w - new, so it is taken from the expression where it shows.
    start, step = new.args if new.op == "subtract" and _is_multiple(new.args[0], w) else (w, w - new)
    agrees = lift(ops.sign(step) * g > 0)
    return start - step * agrees / ops.maximum(ops.mean(agrees), 1e-3)


def averaged(w: Value, state: State, decay: float) -> Value:
    """Add the new weights to an exponential average, in which the initial weights have no part."""
    state["average"] += (1 - decay) / (1 - decay**state.step) * (w - state["average"])
    return w


def average(w: Value, state: State) -> Value:
    return state["average"]


def _is_multiple(value: Value, w: Value) -> bool:
    arrays = [arg for arg in value.args if arg.shape]
    return value is w or (value.op == "multiply" and len(arrays) == 1 and arrays[0] is w)
