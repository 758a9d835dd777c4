"""Lays out the takes of the dance tutorial, with a folder for each and a file for each dancer.

git clone --depth 1 https://github.com/papagina/Auto_Conditioned_RNN_motion
python examples/salsa_takes.py Auto_Conditioned_RNN_motion salsa
"""

import argparse
import shutil
from pathlib import Path

TAKES = (1, 2, 4, 5, 6, 9, 10, 11, 13, 14, 15)
PARTNER = 15  # a dancer's partner is in the file with a number so much higher

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("clone", type=Path, help="of papagina/Auto_Conditioned_RNN_motion")
parser.add_argument("out", type=Path, help="a new folder")
arguments = parser.parse_args()

source = arguments.clone / "train_data_bvh/salsa"
copies = {
    source / f"{number:02}.bvh": arguments.out / f"take{take:02}" / f"{dancer}.bvh"
    for take in TAKES
    for dancer, number in (("a", take), ("b", take + PARTNER))
}
if missing := [path for path in copies if not path.is_file()]:
    parser.error(f"{missing[0]} is missing. Give the folder that git clone made.")
if arguments.out.exists():
    parser.error(f"{arguments.out} exists. Give a new folder.")
for original, copy in copies.items():
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, copy)
print(f"Wrote {len(TAKES)} takes to {arguments.out}.")
