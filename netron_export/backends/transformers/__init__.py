"""Language models in GGUF or safetensors files, run by Hugging Face's Transformers."""
