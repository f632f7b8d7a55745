"""Gives work to local processes or to SLURM, and shows how far it is."""
