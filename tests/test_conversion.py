import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from tasks import IMAGE, QUICK, VECTOR, BatchNormExtractor, Counter, Noise, policy_for, stored

from sb3_double import C51, DHDDQL, DNDDQL, ClippedDoubleDQN, ComposedDQN, DoubleDQN, DuelingDQN


@pytest.mark.parametrize(
    ("space", "policy_kwargs"),
    [
        (VECTOR, {"activation_fn": th.nn.PReLU, "features_extractor_class": BatchNormExtractor}),
        (IMAGE, {"net_arch": [9], "activation_fn": th.nn.Tanh}),
        (spaces.Dict({"image": IMAGE, "index": spaces.Discrete(3)}), {}),
    ],
)
@pytest.mark.parametrize("agent", [ComposedDQN, DoubleDQN, DNDDQL, DHDDQL, ClippedDoubleDQN])
def test_a_loaded_dqn_keeps_its_values_and_trains_on(agent, space, policy_kwargs, tmp_path):
    DQN(policy_for(space), Noise(space), 0.003, policy_kwargs=policy_kwargs, **QUICK).learn(40).save(tmp_path / "dqn")
    stock = DQN.load(tmp_path / "dqn")
    model = agent.from_dqn(stock, Noise(space))
    obs = space.sample()
    tensor, _ = stock.policy.obs_to_tensor(obs)
    stock.policy.set_training_mode(False)
    for values in model.q_values(obs):
        np.testing.assert_allclose(values, stock.q_net(tensor).detach(), atol=1e-5)
    th.testing.assert_close(model.q_net_target(tensor), stock.q_net_target(tensor))

    model.learn(32, reset_num_timesteps=False).save(tmp_path / "ours")
    assert (model.num_timesteps, model.learning_rate, model.exploration_rate) == (72, 0.003, 0.05)
    assert model._n_updates > stock._n_updates
    assert len(np.unique(agent.load(tmp_path / "ours").q_values(obs), axis=0)) == model.n_estimators


@pytest.mark.parametrize(("agent", "reason"), [(DuelingDQN, "dueling"), (C51, "n_atoms")])
def test_other_shapes_of_network_are_refused(agent, reason):
    with pytest.raises(ValueError, match=reason):
        agent.from_dqn(DQN("MlpPolicy", Noise(), buffer_size=10))


def test_the_buffer_comes_along_also_from_a_trusted_pickle(tmp_path):
    stock = DQN("MlpPolicy", Counter(5), buffer_size=7, n_steps=2, gamma=0.5).learn(12)
    stock.save_replay_buffer(tmp_path / "buffer")
    converted, loading = DoubleDQN.from_dqn(stock), DoubleDQN("MlpPolicy", Counter(5), n_steps=2, gamma=0.5)
    loading.load_replay_buffer(tmp_path / "buffer", trusted=True)
    for sample in (stored(converted), stored(loading)):
        assert sample.observations.flatten().tolist() == [0, 1, 2, 3, 4, 0, 1]
        assert sample.rewards.flatten().tolist() == [1.5, 1.5, 1.5, 1.5, 1, 1.5, 1]
        assert not sample.dones.any()
