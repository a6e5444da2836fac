"""DDPG: networks, losses, the compiled learner and its input pipeline.

`noise`, `normalization`, `policy` and `runtime` need only NumPy. Call `runtime.initialize` before
importing any other module here, because they import TensorFlow.
"""
