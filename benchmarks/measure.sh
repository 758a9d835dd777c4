#!/usr/bin/env bash
# Measures the figures in docs/results/, and writes the raw numbers to
# benchmarks/results/. Run it on an idle machine. With arguments, it runs only those parts.
# The part `salsa` runs only if it is named, and needs the takes of docs/tutorials/dance.md in $SALSA.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=${BIN:-.venv/bin}
parts="dynamics experiments blind persistence painter painter-parts painter-policy"
parts+=" painter-speed baselines ppo planner planner-speed crests"
parts+=" compare pixels perception withheld gru speed against sweep counts"
scored=(--score-split test --episodes 1000)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p benchmarks/results

measure() {
  local name=$1
  shift
  "$bin/marionette" "$@" --json >"$scratch/figures.json"
  mv "$scratch/figures.json" "benchmarks/results/$name.json"
}

for part in ${*:-$parts}; do
  case $part in
    dynamics)
      measure dynamics report --only dynamics
      measure dynamics-float32 report --only dynamics --precision float32 ;;
    experiments)
      measure experiments report --only experiments --out "$scratch/plots"
      cp "$scratch"/plots/horizon.png docs/images/ ;;
    blind)
      "$bin/marionette" record --out "$scratch/recording" --hours 5 --seed 2
      for preset in blind small; do
        "$bin/marionette" fit dynamics "$scratch/recording" --out "$scratch/$preset" \
          --preset "$preset" --steps 2500
        measure "experiments-$preset" report --only experiments --world "$scratch/$preset"
      done ;;
    persistence | painter) measure "$part" report --only "$part" ;;
    painter-parts)
      "$bin/marionette" record --out "$scratch/filmed" --hours 5 --seed 1
      for input in "" shapes normals shadows ground sky skins; do
        "$bin/marionette" fit painter "$scratch/filmed" --out "$scratch/without-${input:-nothing}" \
          --steps 500 --set textures.doubled=false "textures.without=[${input:+\"$input\"}]"
      done
      "$bin/python" benchmarks/painter.py parts arena-v1 "$scratch"/without-* \
        >benchmarks/results/painter-parts.json ;;
    painter-policy)
      "$bin/marionette" train --preset pixels --dynamics game --steps 300000 --out "$scratch/seer"
      "$bin/python" benchmarks/painter.py policy "$scratch/seer" \
        >benchmarks/results/painter-policy.json ;;
    painter-speed) "$bin/python" benchmarks/painter.py speed >benchmarks/results/painter-speed.json ;;
    baselines)
      for player in idle random attack_only scripted pretrained; do
        measure "baseline-$player" evaluate "$player" --split test --episodes 1000
      done ;;
    ppo)
      for seed in 0 1 2; do
        measure "ppo-$seed" train --out "$scratch/run-$seed" --seed "$seed" "${scored[@]}"
      done
      measure ppo-game train --out "$scratch/run-game" --dynamics game "${scored[@]}"
      measure ppo-pose train --out "$scratch/run-pose" --fields pose "${scored[@]}" ;;
    planner)
      measure planner evaluate planner --dynamics game --split test --episodes 100
      measure planner-model evaluate planner --dynamics learned --split test --episodes 100 ;;
    planner-speed)
      "$bin/python" benchmarks/planner_latency.py >benchmarks/results/planner-latency.json ;;
    crests)
      for player in random scripted; do
        measure "crests-$player" evaluate "$player" --task crests --split test --episodes 500
      done
      measure crests-ppo train --task crests --out "$scratch/crests" --score-split test ;;
    compare)
      measure compare compare --out "$scratch/compare"
      cp "$scratch/compare/curves.png" docs/images/compare.png ;;
    pixels)
      for recipe in pixels-labelled pixels-lair; do
        for seed in 0 1 2; do
          OMP_NUM_THREADS=1 measure "$recipe-$seed" train --preset "$recipe" --seed "$seed" \
            --out "$scratch/$recipe-$seed" --score-split test
        done
      done ;;
    perception)
      for world in arena lair; do
        measure "perception-$world" report --only perception --world "$world" --split test
      done ;;
    salsa)
      "$bin/marionette" import bvh "${SALSA:?Set it to the folder of takes.}" --fps 60 \
        --out "$scratch/takes" --hold-out take02 take06 take14
      measure salsa-fit fit dynamics "$scratch/takes" --out "$scratch/salsa" --minutes 20
      measure salsa report --world "$scratch/salsa" --recordings "$scratch/takes/held-out" \
        --baselines-from "$scratch/takes"
      measure salsa-ppo train --world "$scratch/salsa" --out "$scratch/dancer" --episodes 1000
      measure salsa-random evaluate random --world "$scratch/salsa" --episodes 1000 ;;
    withheld)
      "$bin/marionette" record --out "$scratch/played" --hours 2 --seed 11
      "$bin/marionette" export arrays "$scratch/played" --out "$scratch/arrays"
      held_out=$(basename -s .npz "$scratch"/arrays/*.npz | awk 'NR % 8 == 1')
      "$bin/marionette" import arrays "$scratch/arrays" --out "$scratch/bare" --hold-out $held_out
      "$bin/marionette" fit dynamics "$scratch/bare" --out "$scratch/withheld" --steps 1200
      measure withheld report --world "$scratch/withheld" --recordings "$scratch/bare/held-out"
      measure withheld-random evaluate random --world "$scratch/withheld"
      measure withheld-autopilot evaluate idle --world "$scratch/withheld" \
        --rules autopilot body_collision terrain_collider ;;
    gru)
      python=$(cd "$bin" && pwd)/python example=$PWD/examples/gru_dynamics.py
      (cd "$scratch" && "$python" "$example")
      ln -s "$PWD/examples" "$scratch/examples"
      (cd "$scratch" && "$python" -m marionette_env.cli evaluate runs/gru/ppo --allow-import \
        --episodes 1000 --json) >"$scratch/gru.json"
      mv "$scratch/gru.json" benchmarks/results/gru.json ;;
    speed) "$bin/python" benchmarks/speed.py --seconds 1.5 ;;
    against)
      release=$scratch/release timed=("$bin/python" benchmarks/against.py "$scratch/release")
      mkdir "$release" && git archive 166827a | tar -x -C "$release"
      for threads in 1 2; do
        "${timed[@]}" --cases "1,024 envs" --turns 3 --threads "$threads" \
          >"benchmarks/results/against-$threads.json"
      done
      "${timed[@]}" --processes 3 --turns 3 --cases gym.make "painted, 64 envs" "draft, 64 envs" \
        "painted, 128x128" >benchmarks/results/against-others.json ;;
    sweep)
      bench=(bench --seconds 1.5 --device cpu)
      pixels=(--obs-mode control rgb state+rgb)
      measure sweep-state "${bench[@]}" --sweep --obs-mode state --num-envs 1 64 1024 16384
      measure sweep-pixels "${bench[@]}" --sweep "${pixels[@]}" --num-envs 64
      measure sweep-pixel-rows "${bench[@]}" "${pixels[@]}" --num-envs 1 1024 ;;
    counts) "$bin/python" benchmarks/counts.py >benchmarks/results/counts.json ;;
    *) echo "Unknown part $part. Choose from: $parts salsa." >&2; exit 2 ;;
  esac
done
