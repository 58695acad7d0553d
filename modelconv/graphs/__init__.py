"""The outputs that hold one graph: capturing it, writing `export` and `onnx`, and checking them."""
