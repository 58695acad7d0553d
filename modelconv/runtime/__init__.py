"""Real tensors: building a module, running the evaluator on them, and making example inputs."""
