"""Takes layers from a more precise model, and searches for those that help most."""
