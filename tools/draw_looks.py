"""Draws docs/images/looks.jpg: one telegraph in each of the game's looks."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from PIL import Image

from marionette_env import ENV_ID
from marionette_env.agents.baselines import ScriptedPolicy

TELEGRAPHS = {
    "meadow": "claw_right",
    "dunes": "tail_swipe_left",
    "tundra": "pounce",
    "embers": "bite",
}


def main() -> None:
    env = gym.make_vec(ENV_ID, num_envs=32, dynamics="game")
    player, moves, pictures = ScriptedPolicy(env), env.world.bodies[0].move_names, []
    for look, move in TELEGRAPHS.items():
        observations, found = env.reset(seed=0, options={"look": look})[0], []
        while not len(found):
            observations = env.step(player.predict(observations)[0])[0]
            ledger = env.get_state().state.ledger
            winds_up = (ledger.move[:, 0] == moves.index(move)) & (ledger.phase[:, 0] == 11)
            found = (winds_up & ~ledger.broken[:, 0]).nonzero()
        pictures.append(env.render_rows(found[0], size=400)[0])
    path = Path(__file__).parent.parent / "docs/images/looks.jpg"
    Image.fromarray(np.concatenate(pictures, 1)).save(path, quality=88)


if __name__ == "__main__":
    main()
