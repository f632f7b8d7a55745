# RL Zoo settings for AutoDQN. The agent chooses its own settings, so these only prepare the task and suit the machine.

# The policy follows from the kind of observation.
default:
  n_timesteps: 100_000

# Every Atari game, under v4 and v5 ids. Frames of half the usual side, from eight games at once, suit a CPU.
atari:
  n_timesteps: 1_000_000
  n_envs: 8
  policy: CnnPolicy
  precision: auto
  env_kwargs:
    frameskip: 1 # the wrapper skips
    repeat_action_probability: null # sticky actions: the id's own, 0 for v4 and 0.25 for v5
    full_action_space: false
    max_num_frames_per_episode: 108_000
  env_wrapper:
    - sb3_double.atari.NativeAtariWrapper: # as the only wrapper, it lets training take ALE's faster emulator
        screen_size: 42
        frame_skip: 4
        noop_max: 30
        terminal_on_life_loss: true
        clip_reward: true
  frame_stack: 4
