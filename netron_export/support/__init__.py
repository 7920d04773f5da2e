"""What knows nothing of models: safe text, the atomic write, the progress line and plug-ins."""
