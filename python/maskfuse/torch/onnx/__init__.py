"""ONNX export. Its graphs hold only standard operators, so masks are written out in those."""
