"""Starts sweeps on Slurm, MPI, AWS and Kubernetes."""
