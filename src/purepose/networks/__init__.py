"""Network settings, and the layers and ONNX export that several methods share."""
