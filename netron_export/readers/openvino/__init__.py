"""OpenVINO: IR files, and models in memory."""
