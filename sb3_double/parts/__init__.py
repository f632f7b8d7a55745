"""The owners of an agent's state. Each takes the other parts that it needs, and none knows the model."""
