# @package _global_
# The default. Hydra 1.4 cannot interpolate a null choice, so this file stands for one.
