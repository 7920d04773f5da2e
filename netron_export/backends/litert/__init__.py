"""TFLite models, run by LiteRT's interpreter."""
