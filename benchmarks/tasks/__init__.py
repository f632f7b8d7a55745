"""The tasks that the benchmarks of scores train on. Defaults were tuned on those in `TUNING`, and not on `HELD_OUT`."""
