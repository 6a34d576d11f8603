import schuss
from schuss import ops


@schuss.rule(space={"lr": schuss.Range(1e-4, 1e-1)})
def one_sided(w, g, state, *, lr=3e-3, beta=0.95, period: int = 10):
    """Momentum that is whitened along each layer's inputs."""
    m = state["momentum"] = ops.lerp(g, state["momentum"], beta)
    if len(w.shape) != 2:
        return w - lr * ops.sign(m)
    square = (w.shape[1], w.shape[1])
    g = ops.clip(g, -1e12, 1e12)  # so that its squares do not overflow
    state["factor"] = ops.lerp(g.T @ g, state.declare("factor", shape=square), beta)
    values, vectors = ops.eigh(state["factor"])
    root = vectors / ops.sqrt(values + 1e-2 * ops.mean(values) + 1e-16) @ vectors.T
    state["root"] = ops.where(state.every(period), root, state.declare("root", shape=square))
    return w - lr * (m @ state["root"])
