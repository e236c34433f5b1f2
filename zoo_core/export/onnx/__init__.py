"""ONNX, translated from the MindIR of a traced cell, which keeps free shapes as MindSpore's own exporter does not."""
