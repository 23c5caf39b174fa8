"""`doctor --gpus`: tries this machine's GPUs with tiny real sweeps."""
