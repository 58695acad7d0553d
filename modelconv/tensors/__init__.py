"""Work on a model's tensors that needs neither torch nor the model's code."""
