#!/usr/bin/env bash
# Trains on one GPU under Slurm, over as many jobs as it takes.
#
#   sbatch one-gpu.sbatch CONFIG [--set section.key=value ...]
#
# Five minutes before the time limit Slurm signals this script. Quaver then saves and stops, and the job
# goes back into the queue, to resume where it was. Set QUAVER if the executable is not on the PATH.
#
#SBATCH --job-name=quaver
#SBATCH --ntasks=1
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

out_of_time=false
trap 'out_of_time=true; kill -USR1 "$trainer"' USR1
# Pre-emption and scancel send SIGTERM to Quaver too. The script must live until it has saved.
trap 'kill -TERM "$trainer"' TERM

"${QUAVER:-quaver}" train "$@" &
trainer=$!

# A signal ends `wait` while Quaver is still saving.
while kill -0 "$trainer" 2> /dev/null; do wait "$trainer"; done
wait "$trainer" || exit

if $out_of_time; then scontrol requeue "$SLURM_JOB_ID"; fi
