"""The ratio of noise to signal, channel by channel."""

import numpy as np

from netron_export.accuracy.metrics.noise import ChannelNoise


def test_a_tensor_of_zeros_has_no_ordinary_channel_and_no_noise():
    noise = ChannelNoise()
    noise.add(np.zeros((2, 3), np.float32), np.zeros((2, 3), np.float32), 1)
    assert noise.ratio == 0
