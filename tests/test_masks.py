"""`Noise` and `Chain` fail on an illegal action, and test_targets checks the bootstrap under masks."""

import numpy as np
import pytest
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from tasks import QUICK, QUICK_WORKERS, Chain, Noise

from sb3_double import DNDDQL, DoubleDQN, RecordActionMasks
from sb3_double.presets import AGENTS


@pytest.mark.parametrize("name", AGENTS)
def test_no_illegal_action_in_training_or_evaluation(name):
    env = make_vec_env(lambda: Noise(first_action=5, masked=True), 2)
    model = AGENTS[name]("MlpPolicy", env, action_masking=True, exploration_final_eps=0.3, **QUICK).learn(200)
    for deterministic in (False, True):
        assert len(evaluate_policy(model, env, 10, deterministic, return_episode_rewards=True)[0]) == 10


def test_exploration_is_uniform_over_the_legal_actions():
    model = DoubleDQN("MlpPolicy", Noise(), evaluation_eps=1.0, seed=0)
    actions, _ = model.predict(np.zeros((4_000, 3)), action_masks=np.tile([True, False, True], (4_000, 1)))
    np.testing.assert_allclose(np.bincount(actions) / 4_000, [0.5, 0, 0.5], atol=0.03)


def assert_masks_are_of_the_true_next_state(model):
    batch, _ = next(model.batch_source.batches(1, 500))
    bootstraps = batch.discounts.flatten() > 0
    expected = Chain(masked=True).legal[batch.next_observations]
    np.testing.assert_array_equal(batch.next_masks[bootstraps], expected[bootstraps])


@pytest.mark.parametrize("n_steps", [1, 2])
def test_the_mask_survives_a_time_limit(n_steps):
    model = DNDDQL("MlpPolicy", Chain(masked=True), action_masking=True, n_steps=n_steps, **QUICK)
    assert_masks_are_of_the_true_next_state(model.learn(200))


def test_worker_processes_need_the_wrapper():
    def make(wrapper):
        processes = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": QUICK_WORKERS}
        return make_vec_env(lambda: Chain(masked=True), wrapper_class=wrapper, **processes)

    with pytest.raises(ValueError, match="RecordActionMasks"):
        DoubleDQN("MlpPolicy", bare := make(None), action_masking=True)
    model = DoubleDQN("MlpPolicy", wrapped := make(RecordActionMasks), action_masking=True, **QUICK).learn(200)
    assert_masks_are_of_the_true_next_state(model)
    bare.close()
    wrapped.close()


def test_bad_or_missing_masks_are_named():
    model = DoubleDQN("MlpPolicy", Noise(), action_masking=True)
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(np.zeros(3), action_masks=np.zeros(3))
    with pytest.raises(ValueError, match="shape"):
        model.predict(np.zeros(3), action_masks=np.ones(4))
    with pytest.warns(UserWarning, match="no action_masks"):
        model.predict(np.zeros(3))
