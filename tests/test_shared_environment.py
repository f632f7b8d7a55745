"""Someone else's use of the training environment cuts the episode, and stores no false transition."""

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tasks import QUICK, QUICK_WORKERS, Counter, Watch, stored

from sb3_double import DoubleDQN, evaluate_policy

pytestmark = pytest.mark.filterwarnings("ignore:Evaluation environment", "ignore:Training and eval env")


def paying_the_step():
    task = Counter(7)
    return TransformReward(task, lambda _: float(task.t))


WRAPPED = {
    "bare": paying_the_step,
    "normalised": lambda: VecNormalize(make_vec_env(paying_the_step)),
    "stacked": lambda: VecFrameStack(make_vec_env(paying_the_step), 2),
    "in a worker": lambda: make_vec_env(paying_the_step, vec_env_cls=SubprocVecEnv, vec_env_kwargs=QUICK_WORKERS),
}


def assert_cut_after(model, lengths):
    """With 2-step windows and γ = 1, a row tells both where it started and whether its episode went on."""
    rows = stored(model)
    starts = np.concatenate([np.arange(length) for length in lengths])
    ends = np.concatenate([np.minimum(np.arange(length) + 2, length) for length in lengths])
    np.testing.assert_allclose(rows.observations[:, -1], starts, atol=1e-4)
    np.testing.assert_allclose(rows.next_observations[:, -1], ends, atol=1e-4)
    np.testing.assert_array_equal(
        rows.rewards[:, 0], [sum(range(a + 1, b + 1)) for a, b in zip(starts, ends, strict=True)]
    )
    assert not rows.dones.any()


@pytest.mark.parametrize("make_env", WRAPPED.values(), ids=WRAPPED)
def test_an_evaluation_in_a_callback_or_between_calls(make_env):
    model = DoubleDQN("MlpPolicy", env := make_env(), n_steps=2, gamma=1, train_freq=1, **QUICK)
    model.learn(14, EvalCallback(env, n_eval_episodes=1, eval_freq=10, verbose=0))
    evaluate_policy(model, env, 1)
    assert_cut_after(model.learn(5, reset_num_timesteps=False), [7, 3, 4, 5])
    env.close()


@pytest.mark.parametrize("name", ["stacked", "in a worker"])
def test_a_reset_by_name_cuts_and_other_calls_do_not(name):
    def use(model):
        model.env.env_method("has_wrapper_attr", "t")
        if model.num_timesteps == 3:
            model.env.env_method("reset")

    model = DoubleDQN("MlpPolicy", env := WRAPPED[name](), n_steps=2, gamma=1, **QUICK)
    assert_cut_after(model.learn(8, Watch(use)), [3, 5])
    env.close()


def test_two_agents_take_turns_in_one_environment():
    env = paying_the_step()
    models = [DoubleDQN("MlpPolicy", env, n_steps=2, gamma=1, **QUICK) for _ in range(2)]
    for model in models * 2:
        model.learn(4, reset_num_timesteps=False)
    assert_cut_after(models[0], [4, 4])
