"""`Noise` and `Chain` fail on an illegal action, and test_targets checks the bootstrap under masks."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN
from stable_baselines3.common import evaluation as stock
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize
from tasks import QUICK, QUICK_WORKERS, Chain, Noise

import sb3_double
from sb3_double import DNDDQL, DoubleDQN, RecordActionMasks, SpacesOnly
from sb3_double.learning.masks import read_masks
from sb3_double.presets import AGENTS


@pytest.mark.parametrize("name", AGENTS)
def test_no_illegal_action_in_training_or_evaluation(name):
    env = make_vec_env(lambda: Noise(first_action=5, masked=True), 2)
    model = AGENTS[name]("MlpPolicy", env, exploration_final_eps=0.3, **QUICK).learn(200)
    for deterministic in (False, True):
        assert len(evaluate_policy(model, env, 10, deterministic, return_episode_rewards=True)[0]) == 10


def test_exploration_is_uniform_over_the_legal_actions():
    model = DoubleDQN("MlpPolicy", Noise(), evaluation_eps=1.0, seed=0)
    actions, _ = model.predict(np.zeros((4_000, 3)), action_masks=np.tile([True, False, True], (4_000, 1)))
    np.testing.assert_allclose(np.bincount(actions) / 4_000, [0.5, 0, 0.5], atol=0.03)


def assert_masks_are_of_the_true_next_state(model):
    batch, _ = next(model.parts.replay.batches(1, 500))
    bootstraps = batch.discounts.flatten() > 0
    before, after = (obs["state"] if isinstance(obs, dict) else obs for obs in batch[:2])
    np.testing.assert_array_equal(batch.masks, Chain(masked=True).legal[before])
    expected = Chain(masked=True).legal[after]
    np.testing.assert_array_equal(batch.next_masks[bootstraps], expected[bootstraps])


@pytest.mark.parametrize("n_steps", [1, 2])
def test_the_mask_survives_a_time_limit(n_steps):
    model = DNDDQL("MlpPolicy", Chain(masked=True), action_masking=True, n_steps=n_steps, **QUICK)
    assert_masks_are_of_the_true_next_state(model.learn(200))


class Elsewhere(gym.Env):
    """The masked chain without its method, and with its mask in the info or in the observation."""

    action_space = Chain.action_space

    def __init__(self, place):
        self.chain, self.place, self.observation_space = Chain(masked=True), place, Chain.observation_space
        if place == "observation":
            self.observation_space = spaces.Dict(state=Chain.observation_space, action_mask=spaces.MultiBinary(2))

    def _show(self, state, *rest):
        masks = {"action_mask": np.int8(self.chain.action_masks())}
        return ({"state": state} | masks, *rest, {}) if self.place == "observation" else (state, *rest, masks)

    def reset(self, **kwargs):
        return self._show(self.chain.reset(**kwargs)[0])

    def step(self, action):
        return self._show(*self.chain.step(action)[:4])


class Unknown(VecEnvWrapper):
    """A vector environment that we cannot look into."""

    unwrapped = property(lambda self: self)

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize("kind", ["plain", "wrapped", "workers", "unknown"])
@pytest.mark.parametrize("place", ["method", "info", "observation"])
def test_masks_hold_wherever_they_are_given(place, kind):
    def task():
        return Chain(masked=True) if place == "method" else Elsewhere(place)

    def make():
        workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": QUICK_WORKERS} if kind == "workers" else {}
        is_wrapped = kind == "wrapped" or (kind == "unknown" and place != "observation")
        env = make_vec_env(task, 2, wrapper_class=RecordActionMasks if is_wrapped else None, **workers)
        return Unknown(env) if kind == "unknown" else env

    model = DoubleDQN("MlpPolicy", make(), action_masking=place == "info" or None, **QUICK)
    with th.no_grad():  # the action that is sometimes illegal looks best
        model.q_net.head.output.bias[:, 0] = 100
    model.learn(100, evaluation := EvalCallback(make(), eval_freq=20, verbose=0))
    assert_masks_are_of_the_true_next_state(model)
    assert np.isfinite([evaluation.last_mean_reward, sb3_double.evaluate_policy(model, task())[0]]).all()
    if place == "observation":
        assert model.predict({"state": 1, "action_mask": np.int8([0, 1])}, deterministic=True)[0] == 1
    model.env.close()
    evaluation.eval_env.close()


def test_an_environment_without_masks_is_named():
    with pytest.raises(ValueError, match="needs an environment with an action_masks"):
        DoubleDQN("MlpPolicy", "CartPole-v1", action_masking=True).learn(1)
    with pytest.raises(ValueError, match="RecordActionMasks"):
        DoubleDQN("MlpPolicy", Unknown(make_vec_env(Chain)), action_masking=True)
    with pytest.raises(ValueError, match="norm_obs_keys"):
        space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)))
        DoubleDQN("MlpPolicy", VecNormalize(make_vec_env(lambda: Noise(space))), action_masking=True)


def test_bad_or_missing_masks_are_named():
    model = DoubleDQN("MlpPolicy", Noise(masked=True))
    with pytest.raises(ValueError, match="not -inf"):
        model.predict(np.zeros(3), action_masks=[0, -np.inf, 0])
    with pytest.raises(ValueError, match="shape"):
        model.predict(np.zeros((2, 3)), action_masks=np.ones((3, 2)))
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(np.zeros(3), action_masks=np.zeros(3))
    with pytest.raises(ValueError, match="shape"):
        model.predict(np.zeros(3), action_masks=np.ones(4))
    with pytest.warns(UserWarning, match="no action_masks"):
        model.predict(np.zeros(3))


def test_unset_masking_follows_the_task():
    def is_masked(env, **settings):
        return DoubleDQN("MlpPolicy", env, **settings).action_masking

    taxi = make_vec_env(lambda: Elsewhere("info"))
    assert is_masked(taxi, action_masking=True) and not is_masked(taxi)
    assert is_masked(gym.wrappers.TimeLimit(ActionMasker(Chain(), lambda env: [True, False]), 5))
    assert is_masked(SpacesOnly(Elsewhere("observation").observation_space, Chain.action_space))
    assert not is_masked(Chain()) and not is_masked(Chain(masked=True), action_masking=False)

    (with_attribute := Chain()).action_masks = np.array([False, True])
    assert DoubleDQN("MlpPolicy", with_attribute).learn(20).replay_buffer.actions[:20].all()

    class Simulator(Unknown):
        def has_attr(self, name):
            return True

    assert not is_masked(Simulator(make_vec_env(Chain)))
    with pytest.raises(ValueError, match=r"NStepReplayBuffer cannot store .* action_masking=False"):
        is_masked(Chain(masked=True), replay_buffer_class=NStepReplayBuffer)
    assert DoubleDQN.from_dqn(DQN("MlpPolicy", Chain(masked=True)), learning_starts=9).learn(30).action_masking


@pytest.mark.filterwarnings("error")
def test_a_model_keeps_its_setting_and_says_so_when_masks_come_later(tmp_path):
    (model := DoubleDQN("MlpPolicy", Noise())).save(path := tmp_path / "model")
    always = ActionMasker(Noise(), lambda env: [True] * 3)
    for bring in (model.set_env, lambda env: DoubleDQN.load(path, env), partial(sb3_double.evaluate_policy, model)):
        with pytest.warns(UserWarning, match="built without them"):
            bring(always)
    assert not DoubleDQN.load(path, always, action_masking=False).learn(4).action_masking
    DoubleDQN.load(path, Noise(masked=True), action_masking=True).learn(50).save(path)
    assert DoubleDQN.load(path).action_masking


@pytest.mark.parametrize("tells_last_mask", [True, False])
def test_a_method_of_the_vector_environment_itself(tells_last_mask):
    class Batched(Unknown):
        def action_masks(self):
            return np.array([env.unwrapped.chain.action_masks() for env in self.venv.envs])

        def step_wait(self):
            *outcome, infos = self.venv.step_wait()
            return *outcome, [info if tells_last_mask else _without_mask(info) for info in infos]

    model = DoubleDQN("MlpPolicy", VecMonitor(Batched(make_vec_env(lambda: Elsewhere("info"), 2))), **QUICK)
    if tells_last_mask:
        assert_masks_are_of_the_true_next_state(model.learn(100))
    else:
        with pytest.warns(UserWarning, match="last state before a time limit"):
            model.learn(100)


def _without_mask(info):
    return {key: value for key, value in info.items() if key != "action_mask"}


@pytest.mark.parametrize("sizes", [[2, 3], [2, 2], [[2, 3], [3, 2]]])
@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_every_form_of_a_mask_reads_alike(sizes, n_rows):
    space, rng = spaces.MultiDiscrete(sizes), np.random.default_rng(0)
    by_dial = [rng.integers(2, size=(n_rows, size), dtype=np.int8) for size in space.nvec.flat]
    expected = np.hstack(by_dial).astype(bool)

    def nested(dials):
        return tuple(dials) if space.nvec.ndim == 1 else (tuple(dials[:2]), tuple(dials[2:]))

    rows = [nested([dial[row] for dial in by_dial]) for row in range(n_rows)]
    space.sample(mask=rows[0])  # it is Gymnasium's form
    as_in_vector_infos = np.fromiter(rows, object)
    as_in_minari = {f"_index_{index}": part for index, part in reversed(list(enumerate(nested(by_dial))))}
    forms = [expected, expected.tolist(), expected * 1.0, rows, tuple(rows), nested(by_dial), th.tensor(expected)]
    for form in [*forms, as_in_vector_infos, as_in_minari, *(rows if n_rows == 1 else ())]:
        np.testing.assert_array_equal(read_masks(form, space, n_rows), expected, strict=True)


def test_gymnasiums_mask_of_bits_allows_what_gymnasium_samples():
    space, mask = spaces.MultiBinary((2, 2), seed=0), np.int8([[0, 2], [1, 2]])
    model = DoubleDQN("MlpPolicy", Noise(actions=space), evaluation_eps=1.0, seed=0)
    ours = model.predict(np.zeros((200, 3)), action_masks=[mask] * 200)[0]
    np.testing.assert_array_equal(np.unique(ours, axis=0), np.unique([space.sample(mask) for _ in ours], axis=0))


class MaskInObservation(gym.Env):
    """Noise with two dials, whose masks are a Tuple or one table in the observation."""

    def __init__(self, as_tuple):
        self.noise = Noise(masked=True, actions=spaces.MultiDiscrete([2, 3] if as_tuple else [3, 3]))
        self.form, self.action_space = tuple if as_tuple else np.array, self.noise.action_space
        mask = spaces.Tuple(map(spaces.MultiBinary, [2, 3])) if as_tuple else spaces.Box(0, 1, (2, 3), np.int8)
        self.observation_space = spaces.Dict(state=self.noise.observation_space, action_mask=mask)

    def _show(self, state, *rest):
        return {"state": state, "action_mask": self.form([np.int8(mask) for mask in self.noise.masks])}, *rest

    def reset(self, **kwargs):
        return self._show(*self.noise.reset(**kwargs))

    def step(self, action):
        return self._show(*self.noise.step(action))


@pytest.mark.parametrize(
    "make",
    [
        lambda: MaskInObservation(as_tuple=True),
        lambda: gym.wrappers.FrameStackObservation(MaskInObservation(as_tuple=True), 3),
        lambda: gym.wrappers.FrameStackObservation(MaskInObservation(as_tuple=False), 3),
        lambda: VecFrameStack(make_vec_env(lambda: MaskInObservation(as_tuple=False), 2), 3),
    ],
)
def test_masks_of_several_dials_in_an_observation(make, tmp_path):
    model = DoubleDQN("MlpPolicy", make(), **QUICK).learn(60)
    assert len(stock.evaluate_policy(model, model.get_env(), 5, return_episode_rewards=True)[0]) == 5
    model.export(tmp_path / "agent.pt2")  # which compares the graph's actions with those of predict
