"""Policies in ONNX Runtime, jaxlib and C, on this machine and on a Cortex-M4F."""

import json
import re
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from exported import STRICTLY, Onnx, compile_c, in_jax, row_by_row
from toy_envs import BRIEF

import keyfold as package

SHORT = ["--out=.", "--set=total_steps=4200", "--set=eval.episodes=1"]


class Exports:
    """Those of `seed-0`, for `batch` rows."""

    def __init__(self, keyfold, batch, *options, program="keyfold"):
        for file in (
            ["--out=policy.onnx"],
            ["--out=policy.c"],
            ["--out=it.mlir", f"--batch={batch}"],
        ):
            keyfold("export", "seed-0", *file, *options, program=program)
        self.onnx, self.jax = Onnx("policy.onnx"), in_jax("it.mlir")
        # In GNU's dialect, gcc fuses products and sums unless the file forbids it.
        source = Path("policy.c").read_text()
        self.in_c = [
            compile_c(source, "gcc", ["-O2", "-std=gnu99"]),
            compile_c(source, "clang", ["-O2", "-march=native", "-std=gnu99"]),
        ]

    def check(self, inputs, ours):
        """Asserts that all give `ours` for their first output, and returns C's others."""
        given = [x.astype(np.float32) if x.dtype == np.int32 else x for x in inputs]
        like = self.onnx(*given)
        for call in self.in_c:
            exact = row_by_row(call, given, like)
            assert exact[0].tobytes() == ours.tobytes()
        for outputs in (like, self.jax(*given)):
            assert [(it.shape, it.dtype) for it in outputs] == [(it.shape, it.dtype) for it in like]
            for theirs, own in zip(outputs, [ours, *exact[1:]], strict=True):
                np.testing.assert_allclose(theirs, own, atol=1e-4)
        return exact[1:]


def export(keyfold, program="keyfold"):
    keyfold("export", "seed-0", "--format=onnx", "--out=policy.onnx", program=program)
    model = Onnx("policy.onnx")
    return lambda seen: model(np.asarray(seen, np.float32))[0]


def our_episodes(programs, folder, inputs):
    """The actions for [T, N, ...] inputs, from the policy file, in a process of its own."""
    np.savez(folder / "seen.npz", **inputs)
    argv = [programs["act"], "seed-0/policy.safetensors", "seen.npz", "actions.npy"]
    subprocess.run(argv, cwd=folder, check=True)
    return np.load(folder / "actions.npy")


def our_actions(programs, folder, observations):
    return our_episodes(programs, folder, {"observations": observations[None]})[0]


@pytest.mark.parametrize(
    ("preset", "settings", "shape"),
    [
        ("reinforce_cartpole", [], (4,)),
        ("a2c_acrobot", ["frame_stack=3"], (3, 6)),
        ("ppo_pendulum", ["ppo.learning_rate=0.03"], (3,)),
        ("ppo_mountain_car_continuous", [], (2,)),
        ("dqn_acrobot", [], (6,)),
        ("dqn_taxi", ["action_masks=false"], ()),
        ("sac_pendulum", [], (3,)),
        ("sac_pendulum", ["sac.sde=true", "normalize.observations=true"], (3,)),
        ("td3_pendulum", [], (3,)),
        ("sac_pendulum", ["algorithm=tqc", "network.activation=elu", "tqc.train_every=9"], (3,)),
        ("sac_pendulum", ["algorithm=xqc", "normalize=auto"], (3,)),
        ("sac_pendulum", ["algorithm=crossq", "network.activation=silu"], (3,)),
    ],
)
def test_every_target_gives_our_actions(keyfold, programs, tmp_path, preset, settings, shape):
    keyfold("train", preset, *SHORT, *(f"--set={setting}" for setting in settings))
    rng = np.random.default_rng(0)
    scales = rng.choice([0.03, 1, 30], (500, *[1] * len(shape)))
    floats = (rng.normal(size=(500, *shape)) * scales).astype(np.float32)
    observations = floats if shape else np.arange(500, dtype=np.int32)
    ours = our_actions(programs, tmp_path, observations)
    assert len(np.unique(ours)) > 1
    Exports(keyfold, 500).check([observations], ours)


POOLED = "[{filters: 5, padding: 1, pool: 2}, {kernel: 2, stride: 2, pool: 2, pooling: average}]"
STAGE = "kernel: 2, padding: 1, pool: 3, pool_stride: 2, pool_padding: 1"
RESIDUAL = f"[{{{STAGE}, residual: 2}}, {{{STAGE}, pooling: average, residual: 1}}]"


@pytest.mark.parametrize(
    ("program", "preset", "settings"),
    [
        ("keyfold", "dqn_taxi", []),
        ("keyfold", "ppo_pendulum_no_velocity", []),
        ("keyfold", "pqn_freeway", [f"network.conv={POOLED}", "env_options.max_episode_steps=9"]),
        ("keyfold", "pqn_breakout", [f"network.conv={RESIDUAL}", "pqn.learning_rate=1e-5"]),
        ("keyfold", "dqn_acrobot", ["dqn.quantiles=5", "dqn.noisy=true"]),
        ("keyfold", "pqn_cartpole_no_velocity", []),
        ("keyfold", "ppo_pendulum_no_velocity", ["network.shared=all"]),
        ("vault", "ppo_vault", []),
    ],
)
def test_images_masks_and_memory_are_exported(
    keyfold, programs, tmp_path, program, preset, settings
):
    overrides = [f"--set={setting}" for setting in [*settings, "network.init=uniform"]]
    keyfold("train", preset, *SHORT, *overrides, program=program)
    exports, rng = Exports(keyfold, 100, program=program), np.random.default_rng(0)
    inputs, state = {}, []
    for port in exports.onnx.inputs:
        shape = (4, 100, *port.shape[1:])
        if port.name == "state":
            state = [np.zeros(shape[1:], np.float32)]
        elif port.name == "action_mask":
            inputs[port.name] = (rng.random(shape) < 0.5) | (np.arange(shape[-1]) % 3 == 1)
        elif port.type == "tensor(uint8)":
            inputs[port.name] = rng.integers(0, 256, shape, np.uint8) * (rng.random(shape) < 0.05)
        else:
            inputs[port.name] = rng.integers(0, 2, shape).astype(np.float32)
    ours = our_episodes(programs, tmp_path, inputs)
    assert len(np.unique(ours)) > 1
    for step, expected in enumerate(ours):
        state = exports.check([*(x[step] for x in inputs.values()), *state], expected)


def test_an_exported_pendulum_policy_earns_its_score_in_gymnasium(keyfold, tmp_path):
    keyfold("train", "ppo_pendulum", "--out=.")
    ours = json.loads(keyfold("eval", "seed-0", "--episodes=2000", "--json"))
    act, envs = export(keyfold), gymnasium.make_vec("Pendulum-v1", 400)
    (seen, _), returns = envs.reset(seed=0), np.zeros(400)
    for _ in range(200):
        seen, rewards, *_ = envs.step(act(seen))
        returns += rewards
    error = ours["std"] * (1 / 400 + 1 / 2000) ** 0.5
    assert returns.mean() > -200 and abs(returns.mean() - ours["eval_return"]) < 4 * error


def test_the_normaliser_travels_with_the_policy_frozen(keyfold, programs, tmp_path):
    trained = json.loads(keyfold("train", "sac_kiln", "--out=.", "--json", program="custom_env"))
    temperatures = np.array([[900], [1000], [1100]], np.float32)
    ours = our_actions(programs, tmp_path, temperatures)
    # At 1,000 degrees the kiln loses 25 a step, which a burner at 6.25 makes up for.
    assert trained["eval_return"] > -3 and ours[0] > 9 and abs(ours[1] - 6.25) < 1 and ours[2] < 1
    after_others = np.concatenate([np.zeros((999, 1), np.float32), temperatures])
    np.testing.assert_array_equal(our_actions(programs, tmp_path, after_others)[999:], ours)
    exported = export(keyfold, program="custom_env")
    np.testing.assert_allclose(exported(temperatures), ours, atol=1e-4)


def test_parts_of_any_name_are_exported_in_the_environments_own_terms():
    class Oddly(gymnasium.Env):
        part = gymnasium.spaces.Discrete(3, start=-1)
        observation_space = gymnasium.spaces.Dict({"a b": part, "a-b": part, "*/ é": part})
        action_space = gymnasium.spaces.Dict(
            mask=gymnasium.spaces.Discrete(4, start=7), push=gymnasium.spaces.Box(2, 5, (2, 2))
        )

        def reset(self, *, seed=None, options=None):
            self.observation_space.seed(seed)
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), float(action["mask"]), True, False, {}

    policy = package.train(BRIEF, Oddly).policy()
    policy.export_onnx("policy.onnx")
    policy.export_stablehlo("policy.mlir", batch=30)
    policy.export_c("2 arms.c")
    draws = np.random.default_rng(0).integers(-1, 2, (3, 30))
    ours = list(policy.act(dict(zip(Oddly.observation_space, draws, strict=True))).values())
    given = draws.astype(np.float32)
    like = Onnx("policy.onnx")(*given)
    call = compile_c('#include "2 arms.h"\n#include "2 arms.c"\n', function="policy_2_arms_act")
    np.testing.assert_equal(row_by_row(call, given, like), ours)
    for outputs in (like, in_jax("policy.mlir")(*given)):
        for theirs, own in zip(outputs, ours, strict=True):
            np.testing.assert_allclose(theirs, own, atol=1e-5)


@pytest.mark.parametrize("preset", ["ppo_cartpole", "ppo_pendulum"])
def test_int8_keeps_the_score_with_a_quarter_of_the_bytes(keyfold, preset):
    keyfold("train", preset, "--out=.")
    said = keyfold("export", "seed-0", "--quantize=int8", "--out=small.onnx").decode()
    scores = re.findall(r"(f32|int8): mean return (\S+) \(95% interval (\S+) to (\S+)\)", said)
    [(_, _, low, high), (_, after, *_)] = scores
    assert float(low) <= float(after) <= float(high)

    exports = Exports(keyfold, 200, "--quantize=int8", "--episodes=0")
    keyfold("export", "seed-0", "--out=whole.onnx")
    whole, small = (
        sum(len(it.raw_data) for it in onnx.load(name).graph.initializer if len(it.dims) == 2)
        for name in ("whole.onnx", "small.onnx")
    )
    assert whole == 4 * small > 0
    tables = re.findall(r"static const int8_t \w+\[(\d+)\]", Path("policy.c").read_text())
    assert sum(map(int, tables)) == small

    # A last bit can move an activation to the next integer, so a few rows may differ by more.
    seen = np.random.default_rng(0).normal(size=(200, *exports.onnx.inputs[0].shape[1:]))
    given = [seen.astype(np.float32)]
    [ours] = row_by_row(exports.in_c[0], given, like := exports.onnx(*given))
    for [theirs] in (like, exports.jax(*given)):
        assert np.isclose(theirs, ours, atol=1e-4).mean() > 0.95


def test_int8_onnx_has_only_the_operators_that_tensorrt_takes_for_bytes(keyfold):
    keyfold("train", "pqn_breakout", *SHORT)
    keyfold("export", "seed-0", "--quantize=int8", "--episodes=0", "--out=small.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load("small.onnx"), strict_mode=True).graph
    int8 = onnx.TensorProto.INT8
    arrays = {it.name for it in graph.value_info if it.type.tensor_type.elem_type == int8}
    arrays |= {it.name for it in graph.initializer if it.data_type == int8 and it.dims}
    assert {node.op_type for node in graph.node if arrays & {*node.input}} == {"DequantizeLinear"}
    assert {node.op_type for node in graph.node if arrays & {*node.output}} == {"QuantizeLinear"}

    # ONNX Runtime's fused 8-bit products saturate on some processors, or quantise a second time.
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimized.onnx"
    onnxruntime.InferenceSession("small.onnx", options)
    operators = {node.op_type for node in onnx.load("optimized.onnx").graph.node}
    products = {name for name in operators if "MatMul" in name or "Gemm" in name}
    assert products and products <= {"MatMul", "FusedMatMul", "Gemm"}


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("ppo_cartpole", []),
        ("ppo_cartpole", ["--quantize=int8", "--episodes=0"]),
        ("ppo_pendulum_no_velocity", []),
    ],
)
def test_an_input_that_is_not_finite_shows_in_every_output_of_its_row(keyfold, preset, options):
    keyfold("train", preset, *SHORT)
    exports = Exports(keyfold, 4, *options)
    clean = [np.full((4, *port.shape[1:]), 0.1, np.float32) for port in exports.onnx.inputs]
    like = exports.onnx(*clean)
    in_c = [lambda *given, call=call: row_by_row(call, given, like) for call in exports.in_c]
    for spoilt in range(len(clean)):
        given = [x.copy() for x in clean]
        given[spoilt][1:, -1] = [np.nan, np.inf, -np.inf]
        for act in (exports.onnx, exports.jax, *in_c):
            for output, usual in zip(act(*given), act(*clean), strict=True):
                expected = usual.copy()
                expected[1:] = np.nan if usual.dtype.kind == "f" else -(2**31)
                np.testing.assert_array_equal(output, expected)
                assert (np.abs(usual.astype(float)) < 100).all()


def test_c_keeps_its_bits_or_refuses_to_compile_whatever_the_flags(keyfold, programs, tmp_path):
    settings = ["--set=network.layer_norm=true", "--set=normalize.observations=true"]
    keyfold("train", "sac_pendulum", *SHORT, *settings, "--set=network.activation=silu")
    keyfold("export", "seed-0", "--out=policy.c")
    source = Path("policy.c").read_text()
    seen = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    ours = our_actions(programs, tmp_path, seen)
    unsafe = [
        "-ffast-math -fmath-errno",
        "-Ofast -fno-finite-math-only",
        "-funsafe-math-optimizations",
        "-fassociative-math -fno-signed-zeros -fno-trapping-math",
        "-freciprocal-math",
        "-ffinite-math-only",
    ]
    only_clangs = ["-ffp-model=fast", "-fno-honor-nans"]
    for compiler, refused in (("gcc", unsafe), ("clang", unsafe + only_clangs)):
        for flags in refused:
            argv = [compiler, "-O2", *flags.split(), "-c", "policy.c"]
            built = subprocess.run(argv, capture_output=True, text=True)
            assert built.returncode != 0 and "add -fno-fast-math" in built.stderr, argv
        for flags in ("-O3 -ffp-contract=fast", "-O2 -ffast-math -fno-fast-math -w"):
            # Without `-march` the file asks for FMA itself, and a freestanding build never uses it.
            for target in (["-march=native"], [], ["-ffreestanding"]):
                call = compile_c(source, compiler, [*target, *flags.split()])
                assert row_by_row(call, [seen], [ours])[0].tobytes() == ours.tobytes(), flags

    Path("main.cpp").write_text(CALLER)
    subprocess.run(["g++", "-Wall", "-Werror", "-O2", "policy.c", "main.cpp"], check=True)
    assert subprocess.check_output("./a.out", input=seen.tobytes()) == ours.tobytes()


CALLER = """
#include <cstdio>
#include "policy.h"

int main() {
    float seen[3], action;
    while (std::fread(seen, sizeof seen, 1, stdin) == 1) {
        policy_act(seen, &action);
        std::fwrite(&action, sizeof action, 1, stdout);
    }
}
"""

FIRMWARE = """
#include <stdint.h>
#include "policy.h"

static const float seen[][3] = {OBSERVATIONS};
static void host(int request, const void *argument) {
    register int r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

__attribute__((noinline)) static void run(void) {
    float state[UNITS] = {0};
    for (unsigned at = 0; at < sizeof seen / sizeof *seen; at++) {
        union { float value; uint32_t bits; } action;
        char line[10] = "00000000\\n";
        policy_act(seen[at], state, &action.value, state);
        for (int i = 0; i < 8; i++) line[i] = "0123456789abcdef"[action.bits >> (28 - 4 * i) & 15];
        host(0x04, line);
    }
}

void start(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* Turns the FPU on. */
    run();
    host(0x18, (void *)0x20026);
}

__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20010000, start};
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_cortex_m4f_gives_our_bits(keyfold, programs, tmp_path, level):
    network = "network={hidden: [48, 40], gru: 24, layer_norm: true, activation: elu}"
    keyfold("train", "ppo_pendulum", *SHORT, f"--set={network}")
    keyfold("export", "seed-0", "--out=policy.c")
    seen = np.random.default_rng(0).normal(size=(300, 1, 3)).astype(np.float32)
    rows = ", ".join("{" + ", ".join(float(x).hex() for x in row) + "}" for [row] in seen)
    Path("main.c").write_text(FIRMWARE.replace("OBSERVATIONS", rows).replace("UNITS", "24"))

    gcc = f"arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 {level}".split()
    subprocess.run([*gcc, *STRICTLY, "-std=gnu99", "-c", "policy.c"], check=True)
    layout = "-Wl,--section-start=.vectors=0,-Tdata=0x20000000,-estart"
    subprocess.run([*gcc, "-nostartfiles", layout, "main.c", "policy.o", "-lm"], check=True)
    qemu = "qemu-system-arm -M mps2-an386 -nographic -semihosting -nic none -kernel a.out".split()
    said = subprocess.run(qemu, stdin=subprocess.DEVNULL, capture_output=True, timeout=120).stderr
    theirs = [int(word, 16) for word in re.findall(rb"^[0-9a-f]{8}$", said, re.MULTILINE)]
    ours = our_episodes(programs, tmp_path, {"observations": seen})
    assert theirs == ours.view(np.uint32).ravel().tolist() and len(set(theirs)) > 200


def test_the_helper_loads_a_file_and_names_a_wrong_input(keyfold):
    keyfold("train", "ppo_cartpole", *SHORT)
    keyfold("export", "seed-0", "--out=policy.mlir")
    script = """
import keyfold
act, seen = keyfold.stablehlo.load("policy.mlir"), [0, 0.1, 0, -0.2]
assert act([seen])[0].tolist() == [keyfold.Policy("seed-0/policy.safetensors").act(seen)]
act(seen)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert said.endswith("input 0 has the shape (4,), not (1, 4)\n")
