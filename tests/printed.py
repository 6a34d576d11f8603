"""The thesis's equations, as printed, in plain float64. Nothing here is shared with Schuss."""

import numpy as np


class PrintedHistory:
    def __init__(self, kind, p=3.0, p_rate=0.0, p_limit=None, p_decay=0.9):
        self.kind, self.p, self.rate, self.limit, self.decay = kind, p, p_rate, p_limit, p_decay
        self.origin = 1.0 if kind == "exp" else 0.0
        self.average, self.largest = 0.0, 1e-8

    def observe(self, g, t):
        self.norm = 2.0
        if self.kind == "lp":
            self.norm = self.p + self.rate * t
            if self.limit is not None:
                self.norm = min(self.norm, self.limit) if self.rate >= 0 else max(self.norm, self.limit)
        if self.kind == "lada":
            self.average = self.decay * self.average + (1 - self.decay) * abs(g)
            self.largest = np.maximum(self.largest, abs(g))
            self.norm = self.p - self.average / self.largest

    def collect(self, x):
        return np.exp(abs(x)) if self.kind == "exp" else abs(x) if self.kind == "abs" else abs(x) ** self.norm

    def root(self, v, eps, inside=False):
        if self.kind == "exp":
            return np.log(v + eps)
        return (v + eps) ** (1 / self.norm) if inside else v ** (1 / self.norm) + eps


class Printed:
    """Any of the thesis's 41 rules. `settings` must be complete."""

    def __init__(self, name, weights, settings):
        kind, _, self.base = name.rpartition("-")
        self.w, self.s, self.t = np.array(weights, float), settings, 0
        own = {key: value for key, value in settings.items() if key in ("p", "p_rate", "p_limit", "p_decay")}
        self.history = PrintedHistory(kind, **own)
        self.m, self.mu_product = np.zeros_like(self.w), 1.0
        self.v = self.u = np.full_like(self.w, self.history.origin)

    def step(self, g):
        s = self.s
        self.t += 1
        if s["decoupled_weight_decay"]:
            self.w = self.w * (1 - s["lr"] * s["weight_decay"])
        else:
            g = g + s["weight_decay"] * self.w
        self.history.observe(g, self.t)
        family = {"sgd": self.sgd, "momentum": self.sgd, "nesterov": self.sgd, "handbrake": self.sgd}
        self.w = self.w - (family.get(self.base) or getattr(self, self.base, self.adam))(g, s, self.history)
        return self.w

    def sgd(self, g, s, _):
        brake = self.m * g >= 0 if self.base == "handbrake" else 1
        self.m = s["momentum"] * brake * self.m + s["lr"] * g
        return s["momentum"] * self.m + s["lr"] * g if self.base == "nesterov" else self.m

    def adagrad(self, g, s, h):
        self.v = self.v + h.collect(g)
        return s["lr"] * g / h.root(self.v + s["initial_accumulator_value"], s["eps"])

    def adadelta(self, g, s, h):
        self.v = s["rho"] * self.v + (1 - s["rho"]) * h.collect(g)
        delta = g * h.root(self.u, s["eps"], inside=True) / h.root(self.v, s["eps"], inside=True)
        self.u = s["rho"] * self.u + (1 - s["rho"]) * h.collect(delta)
        return s["lr"] * delta

    def rmsprop(self, g, s, h):
        self.v = s["alpha"] * self.v + (1 - s["alpha"]) * h.collect(g)
        return s["lr"] * g / h.root(self.v, s["eps"])

    def adam(self, g, s, h):
        (b1, b2), t, mode = s["betas"], self.t, s["bias_correction"]
        self.m = b1 * self.m + (1 - b1) * g
        c = {"exact": 1 - b1**t, "sqrt": 1 - b1**t, "constant": 1 - b1, "none": 1}[mode]
        top = b1 * self.m / c + (1 - b1) * g / c if self.base.startswith("n") else self.m / c
        if s.get("momentum_decay") is not None:  # Dozat's algorithm 2, with the schedule of his report
            mu, following = (b1 * (1 - 0.5 * 0.96 ** (i * s["momentum_decay"])) for i in (t, t + 1))
            self.mu_product *= mu
            top = following * self.m / (1 - self.mu_product * following) + (1 - mu) * g / (1 - self.mu_product)
        if self.base.endswith("max"):
            self.u = np.maximum(b2 * self.u, abs(g) + s["eps"])
            return s["lr"] * top / self.u
        v = self.v = b2 * self.v + (1 - b2) * h.collect(g)
        if self.base.endswith("amsgrad"):
            v = self.u = np.maximum(self.u, v)
        if mode == "exact":
            v = h.origin + (v - h.origin) / (1 - b2**t)
        if mode == "constant":
            v = v / (1 - b2)
        return s["lr"] * top / h.root(v, s["eps"]) * (np.sqrt(1 - b2**t) if mode == "sqrt" else 1)
