"""The Keras adapter. The last tests run this file on the other backends."""

import os
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras
import numpy as np
import pytest
from adapting import LAYER, RUNS, STEPS, UNUSUAL_ROUTES, rate

import schuss


class Rate(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return rate(keras.ops.cast(step, "float32"))


def empty_variable(weight):
    layer, name = weight.path.rsplit("/", 1)
    with keras.name_scope(layer.split("/")[-1]):
        return keras.Variable(np.zeros(weight.shape, "f"), name=name)


@pytest.mark.parametrize("run", RUNS, ids=str)
@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_keras_follows_the_torch_class(run):
    routes = {"routes": {"kernel": True} if run.weights == LAYER else UNUSUAL_ROUTES} if run.matrices else {}
    optimizer = schuss.keras.Optimizer(run.name, **{"lr": Rate()} | run.settings | routes)
    optimizer.build(variables := list(map(empty_variable, run.weights)))
    for variable, start in zip(variables, run.starts(), strict=True):
        variable.assign(start)
    for step in range(STEPS):
        optimizer.apply(run.gradients(step), variables)
    with optimizer.evaluation():
        evaluated = [variable.numpy().copy() for variable in variables]
    run.assert_like_torch([variable.numpy() for variable in variables], evaluated)


@pytest.mark.parametrize("name", ["lada-nadam", "schedule-free"])
def test_keras_fits_saves_and_goes_on(name, tmp_path):
    x = np.random.default_rng(0).normal(size=(64, 4)).astype("f")
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)])
    model.compile(schuss.keras.Optimizer(name, learning_rate=0.05, betas=(0.8, 0.99), clipnorm=5.0), "mse")
    losses = model.fit(x, x.sum(1), epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(x, x.sum(1))
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


TOKENS = np.random.default_rng(0).integers(6, size=(32, 3))
TARGETS = (TOKENS.sum(1) / 8).astype("f")


def embedding_model(optimizer, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(9, 4), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((3,), dtype="int32"), *layers])
    model.compile(optimizer, "mse", **options)
    return model


def one_hot_twin(model, optimizer):
    """The same model with dense gradients. On TensorFlow an embedding's are sparse."""
    layers = [keras.layers.Dense(4, use_bias=False), keras.layers.Flatten(), keras.layers.Dense(1)]
    twin = keras.Sequential([keras.Input((3, 9)), *layers])
    twin.set_weights(model.get_weights())
    twin.compile(optimizer, "mse")
    return twin


def assert_same_training(model, twin, tolerance):
    fit(model, 2)
    twin.fit(np.eye(9)[TOKENS], TARGETS, 8, 2, verbose=0, shuffle=False)
    for ours, theirs in zip(model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


def fit(model, epochs, *callbacks, **options):
    return model.fit(TOKENS, TARGETS, 8, epochs, 0, list(callbacks), shuffle=False, **options).history


def score(model):
    return model.evaluate(TOKENS, TARGETS, 8, verbose=0)


@pytest.mark.parametrize(
    ("options", "compiling"),
    [
        ({}, {"run_eagerly": True}),
        ({}, {"jit_compile": keras.backend.backend() != "torch"}),
        ({"gradient_accumulation_steps": 2}, {}),
        ({"use_ema": True, "ema_momentum": 0.5}, {}),
    ],
    ids=str,
)
def test_keras_options_and_exclusion_from_decay_work_as_in_its_adamw(options, compiling):
    options = options | {"learning_rate": 0.02, "weight_decay": 2.0}
    ours, theirs = (
        schuss.keras.Optimizer("adamw", eps=1e-12, **options),
        keras.optimizers.AdamW(epsilon=1e-12, **options),
    )
    model = embedding_model(ours, **compiling)
    twin = one_hot_twin(model, theirs)
    ours.exclude_from_weight_decay(model.weights[:1], ["bias"])
    theirs.exclude_from_weight_decay(twin.weights[:1], ["bias"])
    assert_same_training(model, twin, 1e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("normuon", {"adamw_lr": 0.01, "routes": {"kernel": True}}), ("soap", {"precondition_frequency": 3})],
)
def test_compiled_steps_with_modifiers_are_the_eager_ones_also_after_loading(name, settings, tmp_path):
    modifiers = {"clip": 0.5, "cautious": True, "ema_decay": 0.5, "schedule": schuss.Schedule(12, 0.25, 0.5)}

    x, y = np.random.default_rng(0).normal(size=(2, 32, 3)).astype("f")  # so that gradients have full rank

    def built(**compiling):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="zeros")])
        model.compile(schuss.keras.Optimizer(name, lr=0.05, **settings, **modifiers), "mse", **compiling)
        return model

    def trained(model, epochs):
        model.fit(x, y, 8, epochs, 0, [schuss.keras.AveragedWeights()], shuffle=False)
        return model

    trained(built(jit_compile=keras.backend.backend() != "torch"), 1).save(tmp_path / "model.keras")
    loaded = trained(keras.saving.load_model(tmp_path / "model.keras"), 2)
    for ours, eager in zip(loaded.get_weights(), trained(built(run_eagerly=True), 3).get_weights(), strict=True):
        np.testing.assert_allclose(ours, eager, atol=1e-3 * abs(eager).max())


def test_a_models_routing_is_shown_overridden_and_saved(tmp_path):
    x = keras.layers.Embedding(9, 4)(tokens := keras.Input((3,), dtype="int32"))
    x = keras.layers.MultiHeadAttention(2, 3)(x, x)
    x = keras.layers.GRU(4)(keras.layers.LayerNormalization((1, 2))(x))
    model = keras.Sequential([keras.Model(tokens, x), keras.layers.Dense(1)], name="whole")
    model.build((None, 3))

    def hidden(optimizer):
        return {"/".join(path.split("/")[-2:]): route for path, route in optimizer.routing() if route}

    (optimizer := schuss.keras.Optimizer("muon")).build(model.trainable_variables)
    usual = dict.fromkeys(["query/kernel", "key/kernel", "value/kernel"], "grouped")
    usual |= dict.fromkeys(["attention_output/kernel", "gru_cell/kernel", "gru_cell/recurrent_kernel"], True)
    assert hidden(optimizer) == usual

    model.compile(schuss.keras.Optimizer("muon", routes={model.weights[-2].path: True, "gru": False}), "mse")
    model.optimizer.build(model.trainable_variables)
    assert list(hidden(model.optimizer).values()) == ["grouped"] * 3 + [True] * 2
    model.save(tmp_path / "model.keras")
    assert hidden(keras.saving.load_model(tmp_path / "model.keras").optimizer) == hidden(model.optimizer)

    for routes, words in (({"qeury": False}, "matches none"), ({"query": "yes"}, "a route is one of")):
        with pytest.raises(schuss.InputError, match=words):
            schuss.keras.Optimizer("muon", routes=routes).build(model.trainable_variables)


def test_a_file_of_an_earlier_release_goes_on():
    """It holds `embedding_model` after one epoch of this optimizer."""
    loaded = keras.saving.load_model(Path(__file__).with_name("earlier.keras"))
    loaded.jit_compile = False  # it was saved on JAX, and `torch.compile` is slow
    fit(loaded, 1)
    model = embedding_model(schuss.keras.Optimizer("schedule-free", lr=0.05, betas=(0.8, 0.9)))
    model.set_weights([np.linspace(-1, 1, each.size).reshape(each.shape) for each in model.get_weights()])
    fit(model, 2)
    for ours, theirs in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm", "clipvalue", "loss_scale_factor"])
def test_a_row_that_is_looked_up_twice_has_one_gradient(option):
    sparse, dense = (schuss.keras.Optimizer("momentum", lr=0.1, **{option: 0.125}) for _ in range(2))
    model = embedding_model(sparse)
    assert_same_training(model, one_hot_twin(model, dense), 1e-6)


@pytest.fixture
def dtype(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("adamw-ema", "float32"), ("schedule-free", "mixed_float16"), ("schedule-free", "bfloat16")],
    indirect=["dtype"],
)
def test_what_is_saved_is_what_was_scored_and_training_resumes(name, dtype, tmp_path):
    def build():
        optimizer = schuss.keras.Optimizer(name, lr=0.05, weight_decay=0.5)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return embedding_model(optimizer)

    model, validation = build(), {"validation_data": (TOKENS, TARGETS)}
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == (dtype == "mixed_float16")
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    midway = keras.callbacks.ModelCheckpoint(
        tmp_path / "{epoch}-{batch}.weights.h5", save_weights_only=True, save_freq=2
    )
    logged = fit(model, 3, saving, midway, schuss.keras.AveragedWeights(), **validation)["val_loss"]
    assert score(model) == logged[-1]

    fit(undisturbed := build(), 3)
    assert score(undisturbed) != logged[-1]
    getattr(undisturbed.optimizer, "inner_optimizer", undisturbed.optimizer).eval()
    np.testing.assert_equal(model.get_weights(), undisturbed.get_weights())

    loaded = keras.saving.load_model(tmp_path / "2.keras")
    assert score(loaded) == logged[1]
    fit(loaded, 1, schuss.keras.AveragedWeights())
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())

    loaded.load_weights(tmp_path / "2-4.weights.h5")  # saved after a batch, before any validation
    assert score(loaded) == logged[1]
    fit(loaded, 1, schuss.keras.AveragedWeights())
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


def test_early_stopping_restores_the_weights_that_scored_best():
    model = embedding_model(optimizer := schuss.keras.Optimizer("adamw-ema", lr=0.05))
    stopping = keras.callbacks.EarlyStopping(mode="max", patience=2, restore_best_weights=True)
    logged = fit(model, 9, stopping, schuss.keras.AveragedWeights(), validation_data=(TOKENS, TARGETS))["val_loss"]
    with optimizer.evaluation():
        assert score(model) == max(logged) > logged[-1]
    assert score(model) == max(logged)


def test_training_on_from_the_averaged_weights_warns_and_forgets_the_others(tmp_path):
    fit(model := embedding_model(schuss.keras.Optimizer("adamw-ema", lr=0.05)), 1)
    with model.optimizer.evaluation():
        model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.warns(UserWarning, match="AveragedWeights"):
        fit(loaded, 1)
    trained = loaded.get_weights()
    with loaded.optimizer.evaluation():
        assert not np.array_equal(loaded.get_weights()[0], trained[0])
    np.testing.assert_equal(loaded.get_weights(), trained)


def test_state_may_be_the_weights_before_the_step():
    @schuss.rule
    def heavy_ball(w, g, state, *, lr=1.0):
        before, state["before"] = state.declare("before", w), w
        return w - lr * g + (w - before) / 2

    optimizer, variable = schuss.keras.Optimizer(heavy_ball), keras.Variable([0.0])
    for _ in range(2):
        optimizer.apply([np.ones(1, "f")], [variable])
    assert variable.numpy().tolist() == [-2.5]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("adam", {"routes": {}}, "takes no routes"),
        ("adam", {"lr": -1.0}, "lr must be"),
        ("adam", {"lr": 1, "learning_rate": 1}, "one"),
    ],
)
def test_bad_settings_are_refused(name, settings, words):
    with pytest.raises(schuss.InputError, match=words):
        schuss.keras.Optimizer(name, **settings)


REPLICAS = """
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
import keras, numpy as np, schuss

def trained(strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile(schuss.keras.Optimizer("schedule-free", lr=0.1, clip=1.0), "mse")
    x = np.random.default_rng(0).normal(size=(32, 4)).astype("f")
    model.fit(x, x[:, 0], 8, 2, 0, [schuss.keras.AveragedWeights()], shuffle=False)
    return np.array(strategy.experimental_local_results(model.weights[0].value))

alone, mirrored = trained(tf.distribute.get_strategy()), trained(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
np.testing.assert_allclose(mirrored, [alone[0]] * 2, atol=1e-5)

variable = tf.Variable([1.0])
schuss.keras.Optimizer("sgd", lr=0.25).apply_gradients([(tf.ones(1), variable)])
assert variable.numpy() == 0.75
"""


@pytest.mark.parametrize(
    ("backend", "arguments"),
    [
        pytest.param("torch", ["-m", "pytest", "-q", __file__, "-k", "not other_backends"], id="torch"),
        pytest.param(
            "tensorflow",
            ["-m", "pytest", "-q", __file__, "-k", "not other_backends"],
            id="tensorflow",
        ),
        pytest.param("tensorflow", ["-c", REPLICAS], id="replicas"),
    ],
)
@pytest.mark.slow
def test_other_backends(backend, arguments):
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
