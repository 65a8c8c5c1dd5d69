"""Final models, and predictions on new inputs."""
