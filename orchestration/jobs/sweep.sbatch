#!/bin/bash
# Runs a sweep on the nodes of a Slurm job, with the arguments of `retentia sweep`:
#
#     retentia slurm > sweep.sbatch
#     sbatch --nodes=4 --gpus-per-node=2 sweep.sbatch sweep-facts vars.facts=mine.csv
#
# Submit it with `retentia` on the PATH, from a folder that every node sees. A requeued job
# starts the sweep again, which takes finished stages from the store and resumes checkpoints.
#
#SBATCH --job-name=retentia
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

MOST_RESTARTS=10  # a stage that outlasts the time limit without a checkpoint would never end

refuse() {
    echo "error: $*" >&2
    exit 2
}
[[ ${SLURM_JOB_ID-} && $# -gt 0 ]] || refuse "Submit this as: sbatch sweep.sbatch SPEC [KEY=VALUE]..."
for word; do
    [[ ${word%%=*} != --rerun ]] || refuse "--rerun would start afresh after each requeue. Leave it out."
done

# Only this job's processes know the token. It is in no file and no command line.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

steps=() outputs=()
start_node() {
    exec {output}< <(
        exec srun --relative="$1" --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
            --export=ALL retentia node --cpus "$SLURM_CPUS_PER_TASK" "${@:2}" < /dev/null
    )
    steps+=($!) outputs+=("$output")
}
await_node() {  # it prints the cluster's address once it is up
    read -r -u "${outputs[$1]}" address || { echo "error: Node $1 did not start." >&2; exit 1; }
}
stop_nodes() {  # srun passes this signal on. At TERM it would report its tasks as killed.
    kill -USR2 "${steps[@]}" 2> /dev/null || true
    for output in "${outputs[@]}"; do read -r -t 10 -u "$output" || true; done
}

trap stop_nodes EXIT
start_node 0
await_node 0
for ((node = 1; node < SLURM_JOB_NUM_NODES; node++)); do start_node $node --address "$address"; done
for ((node = 1; node < SLURM_JOB_NUM_NODES; node++)); do await_node $node; done

retentia sweep --address "$address" "$@" &
sweep=$!

stop_sweep() {
    kill $sweep 2> /dev/null || true
    wait $sweep
}
before_time_limit() {
    stop_sweep && exit
    if ((${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)); then
        # In an array, a plain id may stand for all of its jobs.
        scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    else
        echo "error: Not done after $MOST_RESTARTS restarts. Submit it again to go on." >&2
    fi
    exit 1
}
trap before_time_limit USR1
trap 'stop_sweep; exit' TERM
wait $sweep
