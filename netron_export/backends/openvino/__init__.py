"""OpenVINO models on the CPU."""
