# python -m rl_zoo3.train --algo ppo --env Marionette-v0 --gym-packages marionette_env --conf-file rl_zoo.yml
# The zoo builds separate single envs, so it is far slower than `marionette train`.
Marionette-v0:
  policy: MlpPolicy
  n_timesteps: 1000000
  n_envs: 16
  n_steps: 256
  batch_size: 1024
  n_epochs: 4
  learning_rate: lin_0.001
  gamma: 0.97
  gae_lambda: 0.9
  ent_coef: 0.01
  policy_kwargs: "dict(net_arch=[128, 128], activation_fn=nn.ReLU)"
