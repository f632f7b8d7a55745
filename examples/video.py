"""Record a trained agent to videos/cartpole-step-0-to-step-500.mp4. Needs the video extra."""

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecVideoRecorder

from sb3_double import DNDDQL

FRAMES = 500

model = DNDDQL("MlpPolicy", "CartPole-v1", seed=0).learn()
env = VecVideoRecorder(make_vec_env("CartPole-v1"), "videos", lambda step: step == 0, FRAMES, "cartpole")
obs = env.reset()
for _ in range(FRAMES):
    obs, *_ = env.step(model.predict(obs, deterministic=True)[0])
env.close()
