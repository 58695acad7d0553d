"""Real tensors: building a module, the evaluator on them, and example inputs."""
