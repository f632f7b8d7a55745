"""Steps per second beside other libraries, at equal settings on one core.

python benchmarks/speed.py [small burst grid pong] [--rounds 25] [--device cuda] [--only Double]

A cell is the median ratio to SB3's DQN, unless its row names another peer, with its quartiles.
Our agents are the textbook ones, but for "default network", which has `standardize` and `layer_norm`.
SBX and Tianshou join if the `peers` extra is installed, except on the grid, which needs the `minatar` extra.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch as th
from contestants import (
    WARM_UP,
    WORKLOADS,
    Workload,
    auto_on_atari,
    environment_alone,
    sb3_model,
    sb3_style,
    tianshou_double_dqn,
)
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from timing import Run, interleaved, print_header, print_row, seconds, spread, use_one_core
from torch.utils.flop_counter import FlopCounterMode

from sb3_double import DHDDQL, DNDDQL, ComposedDQN, DoubleDQN, Rainbow

STOCK, DOUBLE, QR = "SB3 DQN", "DoubleDQN", "sb3-contrib QRDQN"
LIMIT = "The limit"
QUANTILES, N_QUANTILES = "ComposedDQN, quantiles", 50

# The agent, its options, and the contestant that it is compared with.
OURS = {
    "ComposedDQN": (ComposedDQN, {}, STOCK),
    "ComposedDQN, compiled": (ComposedDQN, {"compile": True}, STOCK),
    "ComposedDQN, bfloat16": (ComposedDQN, {"precision": "bfloat16"}, STOCK),
    DOUBLE: (DoubleDQN, {}, STOCK),
    "DoubleDQN, default network": (DoubleDQN, {"standardize": True, "layer_norm": "inner"}, STOCK),
    "DoubleDQN, eager": (DoubleDQN, {"eager": True}, STOCK),
    "DoubleDQN, compiled": (DoubleDQN, {"compile": True}, STOCK),
    "DoubleDQN, bfloat16": (DoubleDQN, {"precision": "bfloat16"}, STOCK),
    "DHDDQL": (DHDDQL, {}, STOCK),
    "DNDDQL": (DNDDQL, {}, STOCK),
    "Rainbow": (Rainbow, {"loss": None, "v_min": -10, "v_max": 10}, STOCK),
    "DoubleDQN, prioritized": (DoubleDQN, {"prioritized": True}, DOUBLE),
    "DoubleDQN, compressed frames": (DoubleDQN, {"compress_frames": True}, DOUBLE),
    QUANTILES: (ComposedDQN, {"n_quantiles": N_QUANTILES}, QR),
    "ComposedDQN, quantiles, compiled": (ComposedDQN, {"n_quantiles": N_QUANTILES, "compile": True}, QUANTILES),
}
ROWS = {
    "small": [
        "ComposedDQN",
        DOUBLE,
        "DoubleDQN, default network",
        "DoubleDQN, eager",
        "DoubleDQN, compiled",
        "DHDDQL",
        "DNDDQL",
        "DoubleDQN, prioritized",
        QUANTILES,
        "ComposedDQN, quantiles, compiled",
    ],
    "burst": ["ComposedDQN", "ComposedDQN, compiled", "ComposedDQN, bfloat16"],
    "grid": ["ComposedDQN", DOUBLE, "DoubleDQN, default network", "DHDDQL", "DNDDQL", "Rainbow"],
    "pong": [
        "ComposedDQN",
        DOUBLE,
        "DoubleDQN, default network",
        "DoubleDQN, bfloat16",
        "DHDDQL",
        "DNDDQL",
        "Rainbow",
        "DoubleDQN, prioritized",
        "DoubleDQN, compressed frames",
    ],
}


def builders(name: str, device: str) -> dict[str, Callable[[], Run]]:
    workload = WORKLOADS[name]
    build = {STOCK: partial(sb3_style, DQN, workload, device)}
    if name == "small":
        build[QR] = partial(sb3_style, QRDQN, workload, device, policy_kwargs={"n_quantiles": N_QUANTILES})
    if find_spec("sbx") and not workload.is_grid:
        import sbx

        build["SBX DQN"] = partial(sb3_style, sbx.DQN, workload, device)
    if find_spec("tianshou") and not workload.is_grid:
        build["Tianshou Double DQN"] = partial(tianshou_double_dqn, workload, device)
    if name == "pong":
        build["AutoDQN, as in its Zoo block"] = partial(auto_on_atari, workload, device)
        build["AutoDQN, native emulator on a second core"] = partial(auto_on_atari, workload, device, is_native=True)
    return build | {row: partial(sb3_style, OURS[row][0], workload, device, **OURS[row][1]) for row in ROWS[name]}


def limit(workload: Workload, device: str) -> float:
    """Steps per second if nothing cost time but the environment and plain DQN's products, at the best rate."""
    square = th.randn(1024, 1024, device=device)
    # The same product as a convolution runs through another library, which can be faster.
    image, filters = square.view(16, 8, 8, 1024).permute(0, 3, 1, 2), square[..., None, None]
    quickest = min(min(seconds(th.mm, square, square), seconds(th.conv2d, image, filters)) for _ in range(10))
    flops_per_second = 2 * 1024**3 / quickest
    model = sb3_model(ComposedDQN, workload, device, eager=True).learn(WARM_UP)
    with FlopCounterMode(display=False) as counter:
        model.learn(workload.train_freq, reset_num_timesteps=False)
    env_seconds = seconds(environment_alone(workload), workload.steps_per_round) / workload.steps_per_round
    return 1 / (env_seconds + counter.get_total_flops() / workload.train_freq / flops_per_second)


def compare(name: str, device: str, rounds: int, only: str) -> dict[str, str]:
    """One workload's column of the table."""
    workload, build = WORKLOADS[name], builders(name, device)
    baselines = {row: OURS[row][2] if row in OURS else STOCK for row in build}
    wanted = {row for row in build if only in row}
    wanted |= {STOCK, *(baselines[row] for row in wanted)}
    contestants = {row: make() for row, make in build.items() if row in wanted}
    warm_up = {row: seconds(train, WARM_UP + max(2 * workload.train_freq, 32)) for row, train in contestants.items()}
    rates = interleaved(contestants, workload.steps_per_round, rounds)

    stock = np.median(rates[STOCK])
    cells = {"SB3's steps per second": f"{stock:,.0f}", LIMIT: f"{limit(workload, device) / stock:.2f}"}
    for row, rate in rates.items():
        if row != STOCK:
            baseline = baselines[row]
            cells[row if baseline == STOCK else f"{row}, over {baseline}"] = spread(rate / rates[baseline])
        if "compiled" in row:
            print(f"{name}: {row} took {warm_up[row]:.0f} s to warm up.", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="|".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", help="run only the rows whose name contains this")
    args = parser.parse_args()
    if args.device.startswith("cuda") and not th.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    use_one_core()
    warnings.simplefilter("ignore")
    columns = {}
    for name in args.workloads:
        if WORKLOADS[name].is_grid and not find_spec("minatar"):
            print(f"Skipped {name}: the minatar extra is not installed.")
            continue
        columns[name] = compare(name, args.device, args.rounds, args.only)
    print_header("Agent", *columns)
    rows = dict.fromkeys(row for column in columns.values() for row in column if row != LIMIT)
    for row in [*rows, LIMIT]:
        print_row(row, *(column.get(row, "") for column in columns.values()))


if __name__ == "__main__":
    main()
