"""``blame`` and ``tune`` for language models that come as files of weights, with no graph to take apart."""
