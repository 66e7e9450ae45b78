#!/bin/bash
# Lends one machine to a pool until the job's time is up. See docs/deploying.md.
#SBATCH --job-name=slotpool-node
#SBATCH --nodes=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@1860

: "${SLOTPOOL_SCHEDULER:?Set it to the address of the scheduler.}"
: "${SLOTPOOL_API_KEY_FILE:?Set it to a file that holds a key.}"

data=$(mktemp -d)
slotpool node --data-dir "$data" --label "slurm=$SLURM_JOB_PARTITION" &
node=$!
# Slurm's early warning begins a drain. After its SIGTERM only seconds are left, too few for one.
trap 'kill -TERM $node' USR1
trap 'kill -INT $node' TERM
while kill -0 $node 2>/dev/null; do wait $node; done

# A drain that was cut short leaves its sandboxes, which are Docker's and would outlive the job.
id=$(grep -o '"nodeId":"[^"]*' "$data/journal.json" | head -n 1 | cut -d '"' -f 4)
[ -z "$id" ] || docker ps --all --quiet --filter "label=slotpool.node=$id" | xargs -r docker rm -f -v
rm -rf "$data"
