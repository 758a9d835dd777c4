#!/usr/bin/env bash
# Measures the figures in docs/results.md, and writes the raw numbers to benchmarks/results/.
# Run it on an idle machine. With arguments, it runs only those parts.
set -euo pipefail
cd "$(dirname "$0")/.."
marionette=${MARIONETTE:-.venv/bin/marionette}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p benchmarks/results

measure() {
  local name=$1
  shift
  "$marionette" "$@" --json >"$scratch/figures.json"
  mv "$scratch/figures.json" "benchmarks/results/$name.json"
}

for part in ${*:-dynamics painter baselines ppo speed}; do
  case $part in
    dynamics | painter) measure "$part" report --only "$part" ;;
    baselines)
      for player in idle random attack_only scripted; do
        measure "baseline-$player" evaluate "$player" --episodes 500
      done ;;
    ppo)
      for seed in 0 1 2; do
        measure "ppo-$seed" train --out "$scratch/run-$seed" --seed "$seed"
      done ;;
    speed)
      measure speed-state bench --seconds 30
      measure speed-game bench --dynamics game --seconds 5
      measure speed-single bench --num-envs 1 --seconds 5
      measure speed-rgb bench --obs-mode rgb --seconds 5 ;;
    *) echo "Unknown part $part. Choose from: dynamics painter baselines ppo speed." >&2; exit 2 ;;
  esac
done
