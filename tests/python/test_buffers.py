"""Keys and replay buffers on NumPy arrays."""

import gc
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from keyfold import Key, KeyReuseError, ReplayBuffer, random, sample_experience

REFERENCE = Path(__file__).parents[1] / "reference/random"
STEP = {
    "observation": np.zeros(2, np.float32),
    "action": 0,
    "reward": 0.0,
    "next_observation": np.zeros(2, np.float32),
    "terminated": False,
    "truncated": False,
}


def cases(file, op):
    lines = map(json.loads, (REFERENCE / file).read_text().splitlines())
    return [case for case in lines if case["op"] == op and "data" in case.get("expect", {})]


def test_keys_draw_what_jaxs_do():
    checked = 0
    for case in cases("continuous.jsonl", "normal"):
        high, low = case["args"][0]["data"]
        if case["expect"]["dtype"] == "float32":
            drawn = random.normal(Key(high << 32 | low), case["expect"]["shape"])
            np.testing.assert_allclose(drawn.ravel(), case["expect"]["data"], 1e-6, 1e-6)
            checked += 1
    assert checked > 3
    assert Key(5).fold_in(2).words == Key(5).split(3)[2].words
    assert pickle.loads(pickle.dumps(Key(2**63 + 1))).words == (2**31, 1)


def test_a_key_can_be_used_once():
    key = Key(0)
    with pytest.raises(ValueError, match="too large"):
        random.normal(key, (2**20, 2**20))
    assert key.fresh().words != key.fresh().words
    random.uniform(key, 3)
    for use in (key.split, key.fresh, lambda: random.permutation(key, 3)):
        with pytest.raises(KeyReuseError, match="`split` it first"):
            use()


def test_sample_experience_is_a_split_and_then_random_rows():
    rows, (expected_key, subkey) = np.arange(200).reshape(100, 2), Key(42).split()
    batch, key = sample_experience(Key(42), {"rows": rows}, 32)
    np.testing.assert_array_equal(batch["rows"], rows[random.randint(subkey, 32, 0, 100)])
    assert key.words == expected_key.words
    with pytest.raises(ValueError, match="the same rows"):
        sample_experience(key, {"a": rows, "b": rows[1:]}, 1)


@pytest.mark.parametrize("size", [1, 1000])
def test_our_arrays_are_read_only_views_and_numpys_are_copied_in(size):
    mine, buffer = np.arange(size, dtype=np.float32), ReplayBuffer(1, {"x": np.zeros(size, "f4")})
    buffer.add(x=mine)
    mine[0] = 99
    view = buffer.sample(Key(0), 2).batch["x"]
    del buffer
    gc.collect()
    np.testing.assert_array_equal(view, [np.arange(size)] * 2)
    assert not view.flags.owndata
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_values_are_converted_only_where_nothing_is_lost():
    buffer = ReplayBuffer(1, {"x": np.zeros((2, 2), np.uint8), "y": 0.0})
    square = np.array([[1, 2], [3, 4]])
    for x in (square.tolist(), square.astype(">u2"), square.T.copy().astype("u1").T, square * 1.0):
        buffer.add(x=x, y=np.float64(0.5))
        batch = buffer.sample(Key(0), 1).batch
        assert batch["x"].tolist() == [square.tolist()] and batch["y"].dtype == np.float32
    for fields, error, message in [
        ({"x": square * 100, "y": 0}, ValueError, "`x` has 300, which uint8 cannot hold"),
        ({"x": square.ravel(), "y": 0}, ValueError, r"`x` is u8\[4\], but must be u8\[2, 2\]"),
        ({"x": square, "y": 1e300}, ValueError, "which float32 cannot hold"),
        ({"x": square, "y": "1"}, TypeError, "must be numbers"),
        ({"x": square, "z": 0}, TypeError, r'must be \["x", "y"\]'),
    ]:
        with pytest.raises(error, match=message):
            buffer.add(**fields)


def test_n_step_sums_and_priorities_and_files():
    buffer = ReplayBuffer(8, STEP, n_step=3, gamma=0.9, prioritized=True, alpha=1, beta=1)
    key = Key(0)
    with pytest.raises(ValueError, match="add more first"):
        buffer.sample(key, 1)
    for reward in (1, 2):
        buffer.add(**STEP | {"reward": reward, "truncated": reward == 2})
    sample = buffer.sample(key, 64)
    is_first = sample.batch["reward"] > 2
    np.testing.assert_allclose(sample.batch["reward"], np.where(is_first, 2.8, 2))
    np.testing.assert_allclose(sample.discounts, np.where(is_first, 0.81, 0.9))

    buffer.update_priorities(sample.handles, np.where(is_first, 1, 3))
    buffer.save("buffer")
    sample = ReplayBuffer.load("buffer", STEP).sample(Key(1), 4000)
    is_first = sample.batch["reward"] > 2
    np.testing.assert_allclose(sample.weights, np.where(is_first, 1, 1 / 3), rtol=1e-6)
    assert abs(is_first.mean() - 0.25) < 0.03 and len(sample.handles) == 4000
    with pytest.raises(FileNotFoundError):
        ReplayBuffer.load("missing", STEP)


def test_gamma_alone_gives_one_step_discounts_and_without_it_there_are_none():
    discounted = ReplayBuffer(8, STEP, gamma=0.5)
    plain = ReplayBuffer(8, STEP)
    for action, ending in enumerate([{}, {"truncated": True}, {"terminated": True}]):
        discounted.add(**STEP | ending | {"action": action})
        plain.add(**STEP | ending)
    for buffer in (discounted, pickle.loads(pickle.dumps(discounted))):
        sample = buffer.sample(Key(0), 64)
        rows = zip(sample.batch["action"], sample.discounts, strict=True)
        assert set(rows) == {(0, 0.5), (1, 0.5), (2, 0)}
    sample = plain.sample(Key(0), 2)
    assert sample.weights.tolist() == [1, 1]
    with pytest.raises(ValueError, match="pass `gamma` to `ReplayBuffer`"):
        _ = sample.discounts


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("cut", ["truncated", "truncation", "timeouts"])
def test_flags_of_any_type_and_usual_name_end_a_window(kind, cut):
    def step(at, terminated=0, truncated=0):
        flags = {"terminated": kind(terminated), cut: kind(truncated)}
        return {"obs": at, "next_obs": at + 1, "reward": 1.0, **flags}

    buffer = ReplayBuffer(9, step(0), n_step=3, gamma=0.5, replacement=False)
    for one in (step(0), step(1, truncated=1), step(2), step(3, terminated=1)):
        buffer.add(**one)
    sample = buffer.sample(Key(0), 4)
    rows = zip(*map(sample.batch.get, ["obs", "next_obs", "reward"]), sample.discounts, strict=True)
    assert sorted(rows) == [(0, 2, 1.5, 0.25), (1, 2, 1, 0.5), (2, 4, 1.5, 0), (3, 4, 1, 0)]


@pytest.mark.parametrize("name", ["obs_next", "obs2", "new_obs", "successor"])
def test_a_successor_by_another_name_is_refused(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        ReplayBuffer(9, {"obs": 0, name: 0, "reward": 0.0, "terminated": False}, n_step=3)


@pytest.mark.parametrize("option", [{"alpha": 0.5}, {"beta": 0.5}, {"weight_scale": "buffer"}])
def test_an_option_for_priorities_needs_them(option):
    with pytest.raises(ValueError, match="prioritized"):
        ReplayBuffer(9, STEP, **option)


def test_another_buffers_handles_are_refused():
    buffers = [ReplayBuffer(9, STEP, prioritized=True) for _ in range(2)]
    for buffer in buffers:
        buffer.add(**STEP)
    with pytest.raises(ValueError, match="another buffer's"):
        buffers[1].update_priorities(buffers[0].sample(Key(0), 4).handles, [0] * 4)


def test_threads_take_turns():
    buffer = ReplayBuffer(5000, {"x": np.zeros(4, "f")})
    buffer.add(x=np.zeros(4))
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(lambda: [buffer.add(x=np.full(4, 1.0)) for _ in range(4000)]),
            pool.submit(lambda: [buffer.sample(Key(seed), 8) for seed in range(4000)]),
            pool.submit(lambda: [buffer.save("buffer") for _ in range(20)]),
        ]
    assert [len(call.result()) for call in calls] == [4000, 4000, 20] and len(buffer) == 4001


def nested(step):
    seen = {"image": np.full((2, 2), step, np.uint8), "rest": (step, np.float32([step, -step]))}
    after = {"image": seen["image"] + 1, "rest": (step + 1, np.float32([step + 1, -step - 1]))}
    return {"observation": seen, "next_observation": after, "reward": 1.0, "terminated": False}


def test_nested_records_are_added_indexed_pickled_and_cleared():
    buffer = ReplayBuffer(4, nested(0), n_step=2, observations_once=True, prioritized=True)
    for step in range(6):
        buffer.add(**nested(step))
    np.testing.assert_equal(list(buffer), [nested(step) for step in range(2, 6)])
    for index in (slice(None, None, -3), [-1, 0], np.array([3, 0])):
        assert buffer[index]["observation"]["rest"][0].tolist() == [5, 2]
    sample = buffer.sample(Key(0), 9)
    firsts, lasts = (sample.batch[name]["rest"][0] for name in ("observation", "next_observation"))
    assert (lasts - firsts == 2).all()
    twin = pickle.loads(pickle.dumps(buffer))
    np.testing.assert_equal(twin.sample(Key(0), 9).batch, sample.batch)
    with pytest.raises(TypeError, match="fields of `observation` are .*'extra'"):
        buffer.add(**nested(0) | {"observation": nested(0)["observation"] | {"extra": 1}})

    buffer.clear()
    assert (len(buffer), len(twin), buffer[:]["reward"].shape) == (0, 4, (0,))
    with pytest.raises(IndexError, match="no step 0 among 0"):
        buffer[0]
    with pytest.raises(ValueError, match="handle"):
        buffer.update_priorities(sample.handles, np.ones(9))


@pytest.mark.parametrize("axis", [None, -1])
def test_stacked_frames_are_stored_once_and_come_back_as_they_were(axis, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (304, 20, 20), np.uint8)
    stacks = np.stack([np.stack(frames[at : at + 4], axis or 0) for at in range(301)])
    example = STEP | {"observation": stacks[0], "next_observation": stacks[0]}
    buffer = ReplayBuffer(200, example, frame_stack=4, frame_axis=axis)
    for at in range(300):
        step = {"observation": stacks[at], "next_observation": stacks[at + 1], "action": at}
        buffer.add(**example | step)
    batch = pickle.loads(pickle.dumps(buffer)).sample(Key(0), 500).batch
    assert batch["action"].min() >= 100
    np.testing.assert_array_equal(batch["observation"], stacks[batch["action"]])
    np.testing.assert_array_equal(batch["next_observation"], stacks[batch["action"] + 1])
    buffer.save(tmp_path / "buffer")
    assert (tmp_path / "buffer").stat().st_size < 220 * (20 * 20 + 80)
    with pytest.raises(ValueError, match="`frame_axis` has no effect without `frame_stack`"):
        ReplayBuffer(200, example, frame_axis=0)


def test_a_file_of_format_3_keeps_its_gamma():
    example = {"reward": 0.0, "terminated": False}
    buffer = ReplayBuffer.load(Path(__file__).parents[1] / "fixtures/replay-v3", example)
    sample = buffer.sample(Key(0), 4)
    assert (sample.batch["reward"].tolist(), sample.discounts.tolist()) == ([2] * 4, [0.5] * 4)


def test_sequences_hold_their_windows_and_stay_within_an_episode():
    buffer = ReplayBuffer(100, STEP, n_step=2, sequences=(2, 3))
    for episode, step in np.ndindex(4, 7):
        seen = {"observation": [episode, step], "next_observation": [episode, step + 1]}
        buffer.add(**STEP | seen | {"truncated": step == 6})
    sample = buffer.sample_sequences(Key(0), 30)
    steps, windows = sample.steps, sample.windows.batch
    assert steps["observation"].shape == (2 + 3 + 1, 10, 2)
    assert (steps["observation"][..., 0] == steps["observation"][0, :, 0]).all()
    for name, positions in [("observation", sample.firsts), ("next_observation", sample.lasts)]:
        np.testing.assert_array_equal(steps[name].reshape(-1, 2)[positions], windows[name])
    with pytest.raises(ValueError, match="`sequences` was not chosen"):
        ReplayBuffer(100, STEP).sample_sequences(Key(0), 30)
