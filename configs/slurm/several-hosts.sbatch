#!/usr/bin/env bash
# Trains on all GPUs of several hosts under Slurm, over as many jobs as it takes.
#
#   sbatch --nodes=8 several-hosts.sbatch CONFIG [--set section.key=value ...]
#
# Ten minutes before the time limit Slurm signals this script. All ranks then save and stop, and the job
# goes back into the queue, to resume where it was. Set QUAVER if the executable is not on the PATH.
#
# There is a task for each GPU, and every task sees all GPUs of its host, as NCCL needs.
#SBATCH --job-name=quaver
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

out_of_time=false
# Only this script gets the signal, and srun passes it to every task.
trap 'out_of_time=true; kill -USR1 "$step"' USR1
# On pre-emption and scancel Slurm sends SIGTERM to the tasks itself, and they save. Sent to srun, it would
# kill them.
trap : TERM

# Some versions of srun do not inherit --cpus-per-task.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" "${QUAVER:-quaver}" train "$@" &
step=$!

# A signal ends `wait` while the ranks are still saving.
while kill -0 "$step" 2> /dev/null; do wait "$step"; done
wait "$step" || exit

if $out_of_time; then scontrol requeue "$SLURM_JOB_ID"; fi
