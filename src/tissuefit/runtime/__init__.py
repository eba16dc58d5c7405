"""Runs one PyTorch graph on OpenVINO, CUDA or MPS."""
