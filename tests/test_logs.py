"""Logs in the forms that people have: pandas data, one table of steps, and Minari's datasets."""

import io
import warnings

import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from tasks import stored

from sb3_double import DoubleDQN, SpacesOnly

PAIR = spaces.Box(0, 9, (2,))
PARTS = spaces.Tuple([spaces.Discrete(9)] * 2)
CSV = """episode,step,obs_0,obs_1,action,reward,terminated,truncated
a,0,1,2,0,0.5,False,False
a,1,3,4,1,1.5,True,False
b,0,5,6,1,2.5,False,False
b,1,7,8,0,3.5,False,True
"""
# Observation, action, reward, next observation if it matters. Nothing says where the last row led.
STEPS = [([1, 2], 0, 0.5, [3, 4]), ([3, 4], 1, 1.5, None), ([5, 6], 1, 2.5, [7, 8])]


def table():
    return pd.read_csv(io.StringIO(CSV))


def added(log, space=PAIR, columns=None, actions=None, **settings):
    model = DoubleDQN("MlpPolicy", SpacesOnly(space, actions or spaces.Discrete(2)), **settings)
    model.add_episodes(log, columns=columns)
    return model


def steps_of(model):
    rows = stored(model)
    before, after = (
        np.column_stack(list(obs.values()) if isinstance(obs, dict) else [obs]).tolist()
        for obs in (rows.observations, rows.next_observations)
    )
    after = [None if done else obs for obs, done in zip(after, rows.dones, strict=True)]
    return list(zip(before, rows.actions.flatten().tolist(), rows.rewards.flatten().tolist(), after, strict=True))


def episode(observations, n_steps=1):
    flags = dict.fromkeys(("actions", "rewards", "terminations", "truncations"), [0] * n_steps)
    return {"observations": observations} | flags


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t,
        lambda t: t.drop(columns=["episode", "step"]),
        lambda t: t.drop(columns=["episode", "truncated"]),
        lambda t: t.iloc[[1, 2, 3, 0], ::-1],
        lambda t: t.convert_dtypes().reindex([0, 1, 9, 2, 3]),
        lambda t: t.rename(columns={"obs_0": " Obs[0]", "obs_1": "OBS 1", "reward": "Rewards"}).astype(str),
        lambda t: t.drop(columns="terminated").assign(done=[0, 1, 0, 1], action_prob=0.5),
        lambda t: t.drop(columns=["obs_0", "obs_1"]).assign(state=["[1. 2.]", "[3, 4]", "(5, 6)", "[7e0 8]"]),
        lambda t: t.drop(columns=["obs_0", "obs_1"]).assign(state=list(t[["obs_0", "obs_1"]].to_numpy())),
        lambda t: t.assign(action=[0, 1, 1, None], reward=[0.5, 1.5, 2.5, None]),
        lambda t: [rows for _, rows in t.groupby("episode")],
    ],
)
def test_a_table_of_steps(change):
    assert steps_of(added(change(table()))) == STEPS


def test_a_table_with_its_own_names_parts_masks_or_next_observations():
    own = table().rename(columns={"obs_0": "stock", "obs_1": "price", "reward": "profit"})
    assert steps_of(added(own, columns={"observations": ["stock", "price"], "rewards": "profit"})) == STEPS
    by_name = spaces.Dict([("stock", spaces.Discrete(9)), ("price", spaces.Box(0, 9, (1,)))])
    assert steps_of(added(own, by_name, {"rewards": "profit"})) == steps_of(added(table(), PARTS)) == STEPS
    masked = added(table().assign(action_mask_0=[1, 0, 1, 1], action_mask_1=[1, 1, 1, 0]), action_masking=True)
    assert masked.replay_buffer.timeline.next_masks[:3].tolist() == [[0, 1], [1, 1], [1, 0]]
    shuffled = table().assign(next_obs_0=[3, 0, 7, 9], next_obs_1=[4, 0, 8, 9]).iloc[[3, 0, 2, 1], 2:]
    assert sorted(steps_of(added(shuffled))) == [*STEPS, ([7, 8], 0, 3.5, [9, 9])]
    closed = pd.read_csv(io.StringIO("obs_0,obs_1,action,reward,terminal\n3,4,1,1.5,0\n0,0,,,1"))
    assert steps_of(added(closed)) == STEPS[1:2]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t.drop(columns="truncated").rename(columns={"terminated": "Done"}), "'terminations': 'Done'"),
        (lambda t: t.assign(state=0), "Each of .* could hold the table's observations"),
        (lambda t: t.drop(columns="obs_1"), r"\['obs_0'\] hold 1 numbers"),
        (lambda t: t.drop(columns="reward"), "no columns for rewards"),
        (lambda t: t.drop(columns="step").iloc[[0, 2, 1, 3]], "Row 1 .* earlier rows elsewhere"),
        (lambda t: t.assign(step=[0, 1, 0, 2]), "Row 3 .* step 2 follows step 0"),
        (lambda t: t.assign(episode=["a", None, "b", None]), "Row 1 .* episode is empty"),
        (lambda t: t.assign(reward=[None, 1, None, 1]), "Row 0 .* belongs in the row of the action"),
        (lambda t: t.assign(reward=["1", "1,5", "1", "1"]), "Row 1 .* '1,5'.* decimal"),
        (lambda t: t.assign(reward=["1", "(5)", "1", "1"]), "Row 1 .* no number"),
        (lambda t: t.assign(terminated=[0, 2, 0, 0]), "Row 1 .* neither true nor false"),
        (lambda t: t.assign(obs_1=[1, 1, 1, None]), "Row 3 .* observations is not in Box"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_the_cause(change, reason):
    with pytest.raises(ValueError, match=reason):
        added(change(table()))


def test_pandas_data_in_an_episode():
    frame = pd.DataFrame({"level": [0.5, 0.25], "is_open": [True, False]})
    for observations in (frame, frame.convert_dtypes(), pd.Series(list(frame.to_numpy(float)), [7, 8])):
        assert steps_of(added([episode(observations)])) == [([0.5, 1], 0, 0, [0.25, 0])]
    by_name = spaces.Dict([("level", spaces.Box(0, 1, (1,))), ("is_open", spaces.Discrete(2))])
    assert steps_of(added([episode(frame.assign(note="hi").iloc[:, ::-1])], by_name)) == [([0.5, 1], 0, 0, [0.25, 0])]
    with pytest.raises(ValueError, match=r"observations\[1\] is not in"):
        added([episode(frame.convert_dtypes().assign(level=[0.5, pd.NA]))])


def test_tuple_observations_are_never_transposed():
    rows, expected = [(1, 2), (3, 4)], ([1, 2], 0, 0, [3, 4])
    for clear in (rows, np.array(rows), pd.DataFrame(rows), tuple(np.array(rows).T)):
        assert steps_of(added([episode(clear)], PARTS)) == [expected]
    for unclear in (tuple(rows), [[1, 2], [3, 4]], ([1, 2], [3, 4])):
        with pytest.raises(ValueError, match="could have an entry for each state"):
            added([episode(unclear)], PARTS)
    # A longer episode shows the log's form.
    assert steps_of(added([episode(tuple(rows)), episode(((0, 0),) * 3, 2)], PARTS))[0] == expected
    assert steps_of(added([episode(([1, 3], [2, 4])), episode(([0] * 3,) * 2, 2)], PARTS))[0] == expected


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def create(name, fields, space, actions=None, **options):
        with warnings.catch_warnings(action="ignore"):  # of the author and the like
            spaces_ = {"observation_space": space, "action_space": actions or spaces.Discrete(2)}
            return minari.create_dataset_from_buffers(f"{name}-v0", [EpisodeBuffer(**fields)], **spaces_, **options)

    return create


def test_a_dataset_with_text_and_a_tuple_of_masks(dataset):
    dials, masks = spaces.MultiDiscrete([2, 3]), (np.int8([[1, 0], [0, 1]]), np.int8([[1, 1, 0], [0, 0, 1]]))
    fields = episode({"place": np.float32([[1, 2], [3, 4]]), "mission": ["go", "go"]})
    fields |= {"actions": np.array([[0, 1]]), "infos": {"action_mask": masks}}
    data = dataset("rooms", fields, spaces.Dict(place=PAIR, mission=spaces.Text(3)), dials)
    with pytest.raises(ValueError, match=r"'mission' is a Text.*SpacesOnly"):
        DoubleDQN("MlpPolicy", data)
    model = added(data, spaces.Dict(place=PAIR), actions=dials, action_masking=True)
    assert stored(model).next_observations["place"].tolist() == [[3, 4]]
    assert model.replay_buffer.timeline.next_masks[0].tolist() == [0, 1, 0, 0, 1]


@pytest.mark.filterwarnings("error")
def test_only_a_lossy_dataset_gets_a_warning(dataset):
    space = spaces.Dict(view=spaces.Box(0, 255, (32, 32, 3), np.uint8))
    fields = episode({"view": np.zeros((2, 32, 32, 3), np.uint8)})
    added(dataset("lossless", fields, space, jpeg_encoding=False), space)
    added([fields], space)
    for lossy in (data := dataset("lossy", fields, space), list(data)):
        with pytest.warns(UserWarning, match="jpeg_encoding=False"):
            added(lossy, space)
