"""`assess`, its findings, `record`, and the progress bar."""

import random
import sys

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image
from scipy import stats
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tasks import DIALS, NESTED, QUICK, Chain, Counter, Noise, assert_same_weights

from sb3_double import DNDDQL, AutoDQN, BootstrappedDQN, DoubleDQN, SpacesOnly
from sb3_double.assessment import film
from sb3_double.learning.actions import ActionLayout
from sb3_double.parts.curve import Curve


class Guess(gym.Env):
    """Pays `prize` for naming the number that it shows, for five steps. 2 is the most frequent."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = action_space = spaces.Discrete(3)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.numbers = self.np_random.choice(3, 6, p=[0.2, 0.2, 0.6]).tolist()
        return self.numbers[0], {}

    def step(self, action):
        is_right = action == self.numbers.pop(0)
        return self.numbers[0], self.prize * is_right, len(self.numbers) == 1, False, {}

    def render(self):
        return np.full((31, 45, 3), 100 * self.numbers[0], np.uint8) if self.render_mode == "rgb_array" else None


@pytest.fixture(scope="module")
def guesser():
    return DoubleDQN("MlpPolicy", Guess(), gamma=0.5, seed=0).learn(2_000)


def causes(result):
    return {finding.cause for finding in result.findings}


def test_the_scores_of_a_healthy_run(guesser):
    result = guesser.assess(n_episodes=200)
    assert (result.score, result.interval, result.findings, result.n_cut) == (5, (5, 5), [], 0)
    assert result.random_score == pytest.approx(5 / 3, abs=0.25)
    assert (result.best_constant_action, result.best_constant_score) == (2, pytest.approx(3, abs=0.25))
    assert result.values.predicted == pytest.approx(result.values.actual, abs=0.3)
    assert len(str(result).splitlines()) == 4


def test_all_policies_meet_the_same_episodes_in_the_tasks_own_units():
    class Lottery(Guess):
        def step(self, action):
            return 0, 1000 * np.random.rand() + self.numbers[0], True, False, {}

    env = VecNormalize(make_vec_env(Lottery, 3), norm_obs=False)
    result = DoubleDQN("MlpPolicy", env, **QUICK).learn(30).assess(n_episodes=9)
    agent, *others = result.scores.values()
    assert len(set(agent)) == 9 and agent.mean() > 100
    np.testing.assert_array_equal(others, [agent, agent])
    assert result.interval == pytest.approx(stats.ttest_1samp(agent, 0).confidence_interval())


def test_assessing_and_filming_change_nothing(tmp_path):
    def run(look):
        model = AutoDQN("MlpPolicy", gym.make("CartPole-v1"), **QUICK).learn(40)
        look(model)
        return model.learn(40, reset_num_timesteps=False), (random.random(), np.random.rand(), th.rand(1).item())

    plain, draws = run(lambda model: None)
    seen, later_draws = run(lambda model: (model.assess(), model.record(tmp_path / "a.gif", max_episode_steps=2)))
    assert_same_weights(plain, seen)
    assert draws == later_draws and plain.parts.run.curve == seen.parts.run.curve


def test_an_endless_episode_is_cut_and_its_values_need_a_gamma():
    result = DoubleDQN("MlpPolicy", Counter(), gamma=1).assess(n_episodes=3, max_episode_steps=7)
    assert result.score == 7 and "9 episodes did not end, and were cut at 7 steps" in str(result)
    assert "values far off" in causes(result)


@pytest.mark.parametrize("actions", [DIALS, spaces.MultiBinary(9)])
def test_masks_dials_and_nested_observations(actions):
    model = DNDDQL("MultiInputPolicy", Noise(NESTED, masked=True, actions=actions), **QUICK).learn(20)
    result = model.assess(n_episodes=3)  # an illegal action is an error
    assert actions.contains(result.best_constant_action.astype(actions.dtype))


class Aiming(Guess):
    """Pays the more, the nearer a dial is to 0.5. Any other part of the action does nothing."""

    def __init__(self, action_space, read):
        self.action_space, self.read = action_space, read

    def step(self, action):
        assert self.action_space.contains(action)
        self.numbers.pop(0)
        return self.numbers[0], -abs(float(self.read(action)) - 0.5), len(self.numbers) == 1, False, {}


DIAL = spaces.Box(-1, 1, (1,))
AIMED = [
    (DIAL, lambda action: action[0]),
    (spaces.Dict(aim=DIAL, gear=spaces.Discrete(2, start=3)), lambda action: action["aim"][0]),
    (spaces.Tuple([spaces.Discrete(2), DIAL]), lambda action: action[1][0]),
]


@pytest.mark.parametrize(("space", "read"), AIMED)
@pytest.mark.parametrize("agent", [DoubleDQN, BootstrappedDQN])
def test_continuous_and_nested_actions(agent, space, read, tmp_path):
    model = agent("MlpPolicy", Aiming(space, read), **QUICK).learn(20)
    result = model.assess()
    assert (read(result.best_constant_action), result.best_constant_score) == (0.5, 0)
    assert result.random_score == pytest.approx(-5 * 0.625, abs=0.6) and np.isfinite(result.values.bias)
    model.record(tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames == 5


def test_an_environment_without_the_trainings_shaping_is_scored_but_its_values_are_not():
    model = DoubleDQN("MlpPolicy", gym.wrappers.TransformReward(Counter(4), lambda reward: 10 * reward))
    result = model.assess(Counter(4))
    assert (result.score, result.values) == (4, None)


def test_an_idle_step_of_a_vector_environment_is_no_step():
    model = DoubleDQN("MlpPolicy", gym.make_vec("CartPole-v1", 3), **QUICK)
    result = model.assess(n_episodes=4)
    assert 8 <= result.best_constant_score <= 11 and not result.n_cut


def test_a_model_without_a_simulator_says_so():
    with pytest.raises(ValueError, match="knows only its spaces"):
        DoubleDQN("MlpPolicy", SpacesOnly(spaces.Discrete(2), spaces.Discrete(2))).assess()


def test_no_reward_and_no_better_than_a_constant_action():
    result = DoubleDQN("MlpPolicy", Guess(prize=0), **QUICK).learn(100).assess()
    assert causes(result) == {"no reward ever met", "no better than a constant action"}
    assert "docs/not_learning.md#no-reward-ever-met" in str(result)


def test_values_far_off():
    model = DoubleDQN("MlpPolicy", gym.wrappers.TimeLimit(Guess(), 4), target_update_interval=10**6, seed=0)
    assert "values far off" in causes(model.learn(1_000).assess())


def test_still_improving():
    class Long(Guess):
        observation_space = spaces.Discrete(100)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.numbers = self.np_random.integers(100, size=21).tolist()
            return self.numbers[0], {}

        def step(self, action):
            is_right = action == self.numbers.pop(0) % 3
            return self.numbers[0], float(is_right), len(self.numbers) == 1, False, {}

    model = DoubleDQN("MlpPolicy", Long(), gamma=0, learning_starts=1_500, learning_rate=1.2e-4, seed=0)
    assert "still improving" in causes(model.learn(2_000).assess())


def blind_cartpole():
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda obs: obs[::2], spaces.Box(-9, 9, (2,)))


@pytest.mark.parametrize(
    ("make_env", "is_hidden"),
    [
        (blind_cartpole, True),
        (lambda: VecFrameStack(make_vec_env(blind_cartpole), 3), False),
        (lambda: gym.make("CartPole-v1"), False),
        (lambda: gym.make("Acrobot-v1", max_episode_steps=20), False),
        (lambda: gym.wrappers.TimeLimit(Noise(), 50), False),
    ],
)
def test_hidden_state(make_env, is_hidden):
    result = DoubleDQN("MlpPolicy", make_env(), seed=0).assess(n_episodes=40)
    assert ("hidden state" in causes(result)) == is_hidden


@pytest.mark.parametrize("memory", ["summary", "gru"])
def test_an_agent_with_memory_is_valued_with_it_and_may_have_hidden_state(memory, tmp_path):
    model = DNDDQL("MlpPolicy", make_vec_env(lambda: Counter(5), 2), memory=memory, **QUICK).learn(40)
    state, values = None, []
    for obs in np.float32(np.arange(5)[:, None]):
        values.append(model.q_values(obs, state).mean(0).max())
        _, state = model.predict(obs, state, deterministic=True)
    assert model.assess().values.predicted == pytest.approx(np.mean(values), rel=1e-4)
    model = DoubleDQN("MlpPolicy", blind_cartpole(), memory=memory)
    model.record(tmp_path / "run.gif", max_episode_steps=3)
    assert "hidden state" not in causes(model.assess())


def test_the_curve_is_bounded_and_saved(guesser, tmp_path):
    curve = Curve()
    for step in range(1, 1_027):
        curve.add(step, step)
    assert curve.steps == [*range(4, 1_027, 4), 1_026]
    assert curve.returns == pytest.approx([step - 1.5 for step in curve.steps[:-1]] + [1_025.5])
    guesser.save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model").assess(Guess())
    assert loaded.curve.returns == guesser.env.envs[0].get_episode_rewards() and loaded.curve.steps[-1] == 2_000
    loaded.plot(tmp_path / "new" / "picture.png")
    assert Image.open(tmp_path / "new" / "picture.png").width == 1_200 and "<img" in loaded._repr_html_()


@pytest.mark.parametrize("name", ["run.gif", "run.mp4"])
def test_a_film_has_each_step_with_its_action_marked(guesser, tmp_path, name):
    guesser.record(tmp_path / name, env := Guess(), n_episodes=2)
    frames = iio.imread(tmp_path / name, index=None).astype(int)
    assert len(frames) == 10 and env.render_mode is None
    for frame in frames:
        bars = frame[[75, 97, 119], -240]
        assert (bars[:, 2] - bars[:, 0]).argmax() == round(frame[100, 100, 0] / 100)  # the blue one


def test_a_film_names_an_actions_parts_and_spans_a_continuous_one():
    layout = ActionLayout(spaces.Dict(force=spaces.Box(-8, 8, (1,)), gear=spaces.Discrete(2, start=1)), branching=True)
    values, legal = np.zeros(layout.n_outputs), np.ones(layout.n_outputs, bool)
    names = [film._name(layout, output) for output in film._shown(layout, values, legal, np.array([128, 258]))]
    assert names == ["force: -8", "force: -2.69", "force: 0", "force: 2.69", "force: 8", "gear: 1", "gear: 2"]


def test_a_model_without_an_environment_takes_an_id(tmp_path):
    DoubleDQN("MlpPolicy", "CartPole-v1").save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    assert model.assess("CartPole-v1", 3).score == model.assess(gym.make("CartPole-v1"), 3).score


def test_a_film_that_cannot_be_made_leaves_the_old_one(guesser, tmp_path):
    (path := tmp_path / "run.gif").write_text("old")
    with pytest.raises(ValueError, match="nothing to film"):
        DoubleDQN("MlpPolicy", Chain()).record(path)
    with pytest.raises(ValueError, match="Pass a single environment"):
        DoubleDQN("MlpPolicy", gym.make_vec("CartPole-v1", 2)).record(path)
    with pytest.raises(ValueError, match=r"end in \.gif or \.mp4"):
        guesser.record(tmp_path / "run.avi")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_bar_shows_the_return_and_goes_after_an_error(capsys, monkeypatch):
    class Failing(BaseCallback):
        def _on_step(self):
            return 1 / (self.n_calls < 5)

    model = DoubleDQN("MlpPolicy", Counter(7), **QUICK).learn(40, progress_bar=True)
    assert "40 steps, recent return 7," in capsys.readouterr().out
    model.learn_offline(5, progress_bar=True)
    assert "5 updates, predicted value" in capsys.readouterr().out
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr("rich._console", None)
    stdout = sys.stdout
    with pytest.raises(ZeroDivisionError):
        model.learn(40, Failing(), progress_bar=True)
    assert sys.stdout is stdout and capsys.readouterr().out.endswith("\x1b[2K")  # which erases the line
