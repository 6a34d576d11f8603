import schuss
from schuss import ops


@schuss.rule(space={"lr": schuss.Range(1e-3, 1.0)})
def look_ahead_handbrake(w, g, state, *, lr=1e-2, momentum=0.9):
    """Momentum that is dropped one step before the gradient would turn."""
    velocity = state["velocity"]
    ahead = 2 * g - state["last_gradient"]
    turning = ops.sign(velocity) * ahead < 0
    state["velocity"] = ops.where(turning, 0.0, momentum * velocity) + g
    state["last_gradient"] = g
    return w - lr * state["velocity"]
