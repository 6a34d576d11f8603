"""Training steps per second on all cores: the compiled engine, JAX, and PyTorch with stacked runs.

    python benchmarks/engine.py [usual] [unusual] [categories]

Each peer gets several stack sizes and ways to use the cores, and counts with its best. The peers' runs share
their batches and are neither shuffled nor evaluated. Schuss's are, and its time includes setting each run up.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

from targets import CORES, fastest, run_parts

os.environ["JAX_NUM_CPU_DEVICES"] = str(CORES)

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

from schuss.data.tables import Encoded, Part
from schuss.engines import compiled
from schuss.engines.networks import Dense
from schuss.engines.training import Training
from schuss.rules.catalogue import find

# widths, batch size, steps in an epoch, epochs, the peers' stack sizes, the target
USUAL = [
    ((7, 16, 16, 16, 16, 16, 1), 8, 70, 30, (32, 128, 512), 3.5),
    ((30, 64, 64, 2), 32, 40, 25, (8, 32, 128), 2.5),
    ((784, 100, 10), 128, 40, 4, (2, 8, 32), 1.3),
]
UNUSUAL = [
    ((13, 7, 7, 1), 1, 200, 20, (128, 512), 2),
    ((100, 100, 100, 7), 1, 200, 4, (2, 16), 2),
    ((100, 513, 513, 7), 1, 100, 1, (2, 4), 1),
    ((100, 513, 513, 7), 32, 40, 1, (2, 4), 1),
    ((7, 7, 7, 1), 1000, 10, 10, (8, 32), 2),
    ((100, 100, 100, 7), 1000, 10, 4, (2, 8), 1),
    ((513, 513, 513, 1), 1000, 16, 1, (2,), 1),
    ((20_000, 64, 64, 1), 32, 30, 1, (2, 4), 1),
    ((30, 64, 64, 100), 32, 40, 5, (8, 32), 2),
    ((30, 64, 64, 1000), 32, 40, 2, (2, 8), 2),
]


def schuss_runs(widths, x, y, epochs, runs):
    batches, batch_size = y.shape
    rows = Part(x.reshape(-1, widths[0]), y.ravel().astype(np.float32))
    held_out = Part(rows.x[:batch_size], rows.y[:batch_size])
    problem = "binary" if widths[-1] == 1 else "multiclass"
    data = Encoded(rows, held_out, held_out, widths[-1], problem, target_scale=1.0, target_shift=0.0)

    def run(seed):
        layers = Dense(widths[1:-1]).initial_weights(widths[0], widths[-1], seed)
        trained = compiled.train(data, layers, find("adam"), {}, Training(epochs, batch_size, epochs), seed)
        assert trained.steps == epochs * batches

    def work():
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(run, range(runs)))

    return runs, work


def jax_runs(widths, x, y, epochs, stack, devices):
    adam = optax.adam(1e-3)

    def loss(layers, x, y):
        for matrix, bias in layers[:-1]:
            x = jax.nn.relu(x @ matrix + bias)
        outputs = x @ layers[-1][0] + layers[-1][1]
        if widths[-1] == 1:
            return optax.sigmoid_binary_cross_entropy(outputs[:, 0], y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(outputs, y).mean()

    def run(layers, x, y):
        def step(carry, i):
            layers, state = carry
            updates, state = adam.update(jax.grad(loss)(layers, x[i], y[i]), state)
            return (optax.apply_updates(layers, updates), state), None

        return jax.lax.scan(step, (layers, adam.init(layers)), jnp.arange(epochs * len(y)) % len(y))[0][0]

    train = jax.jit(jax.vmap(run, (0, None, None)))
    random, each = np.random.default_rng(0), stack // devices
    layers = [
        (random.uniform(-1, 1, (each, a, b)).astype("f") / a**0.5, np.zeros((each, b), "f"))
        for a, b in pairwise(widths)
    ]
    placed = [jax.device_put((layers, x, y), device) for device in jax.devices()[:devices]]

    def work():
        with ThreadPoolExecutor(devices) as pool:
            list(pool.map(lambda arguments: jax.block_until_ready(train(*arguments)), placed))

    return each * devices, work


def torch_runs(widths, x, y, epochs, stack):
    x, y = torch.from_numpy(x), torch.from_numpy(y).long()

    def work():
        layers = [((torch.rand(stack, b, a) * 2 - 1) / a**0.5, torch.zeros(stack, b, 1)) for a, b in pairwise(widths)]
        adam = torch.optim.Adam([tensor.requires_grad_() for layer in layers for tensor in layer], fused=True)
        for step in range(epochs * len(y)):
            inputs, targets = x[step % len(y)], y[step % len(y)].expand(stack, -1)
            h = (layers[0][0].flatten(0, 1) @ inputs.T).view(stack, widths[1], -1) + layers[0][1]
            for matrix, bias in layers[1:]:
                h = torch.baddbmm(bias, matrix, h.relu())
            if widths[-1] == 1:
                loss = torch.nn.functional.binary_cross_entropy_with_logits(h[:, 0], targets.float())
            else:
                loss = torch.nn.functional.cross_entropy(h, targets)
            adam.zero_grad()
            (loss * stack).backward()
            adam.step()

    return stack, work


def compare(targets, networks, runs):
    random = np.random.default_rng(0)
    for widths, batch_size, batches, epochs, stacks, target in networks:
        x = random.standard_normal((batches, batch_size, widths[0]), np.float32)
        y = random.integers(max(widths[-1], 2), size=(batches, batch_size), dtype=np.int32)
        entries = {("Schuss", ""): schuss_runs(widths, x, y, epochs, runs)}
        for stack in stacks:
            entries["PyTorch", f"{stack} runs"] = torch_runs(widths, x, y, epochs, stack)
            for devices in {1, min(CORES, stack)}:
                entries["JAX", f"{stack} runs on {devices} devices"] = jax_runs(widths, x, y, epochs, stack, devices)
        times = fastest({key: work for key, (_, work) in entries.items()}, rounds=3)
        best = {}
        for (name, how), (count, _) in entries.items():
            best[name] = min(best.get(name, (np.inf,)), (times[name, how] / count / epochs / batches * 1e6, how))
        products = [a * b for a, b in pairwise(widths)]
        speed = batch_size * (6 * sum(products) - 2 * products[0]) / best["Schuss"][0] / 1e3 / CORES
        print("; ".join(f"{name} {time:.3g} µs a step {how}".strip() for name, (time, how) in best.items()))
        what = f"{'-'.join(map(str, widths))}, batch {batch_size}, {speed:.0f} GFLOP/s a core, against the faster peer"
        targets.at_least(what, min(best["JAX"], best["PyTorch"])[0] / best["Schuss"][0], target)


def usual(targets):
    compare(targets, USUAL, 16 * CORES)


def unusual(targets):
    compare(targets, UNUSUAL, 4 * CORES)


def categories(targets):
    """One run on one core, with and without the zeros of one-hot inputs. Both give the same bits."""
    random, inputs = np.random.default_rng(0), 3840
    x = (random.random((4096, inputs), np.float32) < 100 / inputs).astype(np.float32)
    y = random.integers(2, size=len(x)).astype(np.float32)
    data = Encoded(Part(x, y), *[Part(x[:1024], y[:1024])] * 2, 1, "binary", target_scale=1.0, target_shift=0.0)
    layers = Dense().initial_weights(inputs, 1, 0)
    for batch_size in (32, 256):
        run = partial(compiled.train, data, layers, find("adam"), {}, Training(4, batch_size), 0)
        times = fastest({"dense": run, "sparse": partial(run, compressed=compiled.compress(data, batch_size))}, 3)
        what = f"100 of {inputs:,} inputs, batch {batch_size}, against the dense products"
        targets.at_least(what, times["dense"] / times["sparse"], 1.5)


if __name__ == "__main__":
    run_parts(usual, unusual, categories)
