"""Runs trials on Ray: the Tune adapters, the supervisor, the fork server and TorchTrainer."""
