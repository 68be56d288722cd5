#!/bin/sh
# Sorts a file on eight Slurm nodes:
#
#   sbatch deploy/sort.sbatch INPUT OUTPUT
#
# The files need only be on the first node. rankwire must be on every node's PATH, or at the path
# in RANKWIRE. Any other Rankwire program starts the same way: srun ./program
#SBATCH --job-name=rankwire-sort
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=1
set -eu

# Only processes that know this secret can join the job. srun hands it to each rank.
RANKWIRE_SECRET=$(head -c 32 /dev/urandom | base64)
export RANKWIRE_SECRET

srun --kill-on-bad-exit "${RANKWIRE:-rankwire}" sort --stats -o "$2" -- "$1"
