#!/bin/bash
# Lends one machine to a pool until the job's time is up. See docs/deploying.md.
#SBATCH --job-name=slotpool-node
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@1860

: "${SLOTPOOL_SCHEDULER:?Set it to the address of the scheduler.}"
: "${SLOTPOOL_API_KEY_FILE:?Set it to a file that holds a key.}"

# With exec, Slurm's early signal reaches the node manager, which then drains.
exec slotpool node --data-dir "${TMPDIR:-/tmp}/slotpool-node-$UID" --label "slurm=$SLURM_JOB_PARTITION"
