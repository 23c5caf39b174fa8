"""Starting on Slurm, MPI, AWS and Kubernetes."""
