"""The docstrings of the optimizer classes."""

from schuss.rules.catalogue import is_built_in
from schuss.rules.rule import Rule

_SETTINGS = {
    "lr": "The learning rate, as a number or a tensor of one element.",
    "momentum": "How much of the velocity is kept at each step.",
    "dampening": "How much of each gradient after the first is left out of the velocity.",
    "nesterov": "Whether to step as if the momentum had already been applied.",
    "lr_decay": "The learning rate is divided by 1 + (t − 1)·lr_decay.",
    "initial_accumulator_value": "What the sum of gradients holds before the first step.",
    "eps": "Keeps the denominator away from 0.",
    "rho": "The decay of both averages.",
    "alpha": "The decay of the gradient history.",
    "centered": "Whether to divide by the gradient's standard deviation.",
    "betas": "The decays of the gradient's average and of its history.",
    "amsgrad": "Whether to divide by the largest history so far.",
    "momentum_decay": "The pace of Dozat's momentum schedule; None gives the thesis's eq. 2.35.",
    "bias_correction": 'How the averages are corrected for their start: "exact", "sqrt", "constant" or "none".',
    "p": "The norm's exponent, Λ0.",
    "p_rate": "What is added to the exponent at each step, λ.",
    "p_limit": "Where the exponent stops; by default at 1 or 4.",
    "p_decay": "The decay of the average |g| that lowers the exponent, γP.",
    "ema_decay": "The decay of an average of the weights, which `optimizer.evaluation` puts in their place.",
    "warmup_steps": "The learning rate rises linearly over this many steps.",
    "r": "Step t counts in the average with the weight t^r.",
    "weight_lr_power": "Each step counts in the average with the highest learning rate so far to this power.",
    "ns_coefficients": 'The coefficients of the Newton-Schulz polynomial, or "polar-express" (Amsel et al. 2025).',
    "ns_steps": "The number of Newton-Schulz iterations.",
    "adjust_lr_fn": 'How a matrix\'s shape scales the step: "original" (or None), "match_rms_adamw" or '
    '"spectral_unclamped".',
    "adamw_lr": "The learning rate of what is not a hidden matrix; by default `lr`.",
    "adamw_betas": "AdamW's betas, for what is not a hidden matrix.",
    "adamw_eps": "AdamW's eps, for what is not a hidden matrix.",
    "beta2": "The decay of each neuron's mean squared step.",
    "shampoo_beta": "The decay of the factors; by default betas[1].",
    "precondition_frequency": "The preconditioner is refreshed once in so many steps.",
    "max_precond_dim": "A longer axis gets no factor.",
    "max_preconditioner_dim": "A longer axis gets no factor.",
    "precondition_1d": "Whether a vector gets a factor.",
    "matrix_eps": "A factor's eigenvalues count as at least this share of their sum.",
    "init_factor": "Where the estimates of the factors' eigenvalues start.",
    "max_clamp_value": "An eigenvalue's inverse root is limited to its axis's length, taken between 10 and this.",
    "gamma": "The weight of the gradient's change since the last step.",
    "optimize_1d": "Whether MARS also takes vectors and convolutions, which otherwise go to AdamW.",
    "betas_1d": "AdamW's betas, for what is not a matrix.",
    "beta3": "The decay of the sums that d is estimated from; by default the root of betas[1].",
    "decouple": "Whether the decay shrinks the weights directly, as in AdamW.",
    "use_bias_correction": "Whether the averages are corrected for their start, as in Adam.",
    "safeguard_warmup": "Whether to leave `lr` out of d's denominator, so that a warm-up does not inflate d.",
    "d0": "Where d starts.",
    "d_coef": "Multiplies each estimate of d.",
    "growth_rate": "The largest factor by which d grows in a step; by default there is none.",
    "beta2_decay": "Step t's squared gradient has the share t^beta2_decay in the history.",
    "d": "The step is shrunk if its root mean square, before the rate, is above this.",
    "weight_decay": "The weights shrink by lr·weight_decay at each step.",
    "decoupled_weight_decay": "Whether the decay shrinks the weights directly, as in AdamW.",
    "maximize": "Whether to climb the gradient.",
    "clip": "The whole model's gradient is shrunk to at most this norm, as by `clip_grad_norm_`.",
    "cautious": "Whether to move only the weights whose step agrees with their gradient (Liang et al. 2024).",
    "schedule": "A `schuss.Schedule`, which the learning rate follows.",
}
_COUPLED = {"weight_decay": "This multiple of the weights is added to the gradient, unless the decay is decoupled."}
_EXCEPTIONS = {
    "Lion": {"betas": "The momentum's share in the step, and its decay."},
    "AdEMAMix": {
        "betas": "The decays of the fast average, the history and the slow average.",
        "alpha": "The slow average's weight.",
    },
    "ScheduleFree": {"betas": "How close to the average the gradient is taken, and the decay of the history."},
    "NorMuon": {
        "adjust_lr_fn": 'The step\'s size: "match_rms_adamw" as in the paper, or "original" as in the authors\' code.'
    },
    "Shampoo": {"betas": "The decays of the gradient's average, and of its history and the factors."},
    "Prodigy": {
        "lr": "Multiplies the estimated rate, d. Leave it at 1, or give it a schedule.",
        "weight_decay": "The weights shrink by d·lr·weight_decay at each step, unless `decouple` is off.",
    },
    "Adafactor": {
        "lr": "The largest step, relative to the weights' root mean square. From step 1/lr² on, 1/√t takes its place.",
        "eps": "The floors of the history's root (None is the machine epsilon) and of the weights' root mean square.",
    },
    "LAMB": {
        "lr": "The length of a tensor's step, relative to its norm.",
        "weight_decay": "This multiple of the weights is added to Adam's direction, before that is scaled.",
    },
}


def documentation(rule: Rule) -> str:
    meanings = (
        _SETTINGS
        | (_COUPLED if "decoupled_weight_decay" in rule.settings else {})
        | _EXCEPTIONS.get(rule.class_name, {})
    )
    if not is_built_in(rule):  # its `alpha` or `p` may mean anything
        meanings = {name: meanings[name] for name in ("lr", "weight_decay", *rule.modifiers)}
    params = "Parameters, parameter groups or a module."
    if rule.matrices:
        params = "A module, whose hidden matrices are found; or parameters; or groups marked with `use_muon`."
    lines = [f"{rule.summary or rule.name}{f' ({rule.reference})' if rule.reference else ''}.", ""]
    if rule.evaluate:
        lines += ["Evaluate and save the model within `with optimizer.evaluation(model):`.", ""]
    lines += [
        "Args:",
        f"    params: {params}",
        *(f"    {name}: {meanings[name]}" for name in rule.settings if name in meanings),
    ]
    return "\n".join(
        [*lines, "    foreach, fused, capturable: Accepted, and without effect. `differentiable=True` is refused."]
    )
