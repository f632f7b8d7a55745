"""`weight_decay`, against torch's AdamW and the formula."""

import pytest
import torch as th
from tasks import GRID, QUICK, Noise, assert_same_weights

from sb3_double import DNDDQL, AutoDQN, DoubleDQN


@pytest.mark.parametrize("eager", [False, True])
def test_with_adam_it_is_adamw(eager):
    ours, adamw, without = (
        DNDDQL("MlpPolicy", Noise(), eager=eager, **QUICK, **options).learn(100)
        for options in ({"weight_decay": 2}, {"optimizer": "adamw", "optimizer_kwargs": {"weight_decay": 2}}, {})
    )
    assert_same_weights(ours, adamw, atol=1e-5)
    with pytest.raises(AssertionError):
        assert_same_weights(ours, without, atol=1e-3)


def test_it_suits_any_optimizer_and_spares_frozen_weights_and_the_target():
    model = DoubleDQN("MlpPolicy", Noise(), optimizer="sgd", learning_rate=0.1, standardize=False, **QUICK).learn(40)
    model.q_net.head.hidden[0].requires_grad_(False)
    model.weight_decay = 0.5
    before = {name: weight.detach().clone() for name, weight in model.policy.named_parameters()}
    model.train(1, 8)
    for name, weight in model.policy.named_parameters():
        is_fixed = name.startswith(("q_net_target.", "q_net.head.hidden.0."))
        th.testing.assert_close(weight, before[name] if is_fixed else 0.95 * before[name] - 0.1 * weight.grad)


@pytest.mark.parametrize(
    ("options", "decay"),
    [
        ({"optimizer": "adamw", "weight_decay": 0.5}, 0.5),
        ({"optimizer": "adamw", "weight_decay": 0}, 0),
        ({"optimizer": "adamw"}, 0.01),
        ({"policy_kwargs": {"optimizer_class": th.optim.AdamW}, "weight_decay": 0.5}, 0.5),
        ({"optimizer": "adamw", "optimizer_kwargs": {"weight_decay": 0.3}}, 0.3),
    ],
)
def test_weights_decay_once_whoever_is_asked(options, decay):
    ours = DoubleDQN("MlpPolicy", Noise(), learning_rate=0.05, **options, **QUICK).learn(24)
    torchs = DoubleDQN("MlpPolicy", Noise(), learning_rate=0.05, **QUICK)
    torchs.policy.optimizer = th.optim.AdamW(torchs.q_net.parameters(), weight_decay=decay)
    assert_same_weights(ours, torchs.learn(24), atol=2e-6)


def test_a_presets_decay_gives_way_to_the_optimizers_and_the_users_is_refused_beside_it():
    own = {"optimizer_kwargs": {"weight_decay": 0.3}}
    assert AutoDQN("CnnPolicy", Noise(GRID), **own).weight_decay == 0
    with pytest.raises(ValueError, match="not to both"):
        DoubleDQN("MlpPolicy", Noise(), weight_decay=0.1, **own)
