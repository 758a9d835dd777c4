import json

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from marionette_env.cli.main import main
from marionette_env.data import Recording
from marionette_env.viewing.keyboard import BUFFER_FRAMES, Keyboard
from marionette_env.viewing.window import Window, pygame


def test_a_command_sequence_becomes_a_gif_of_three_panels(tmp_path):
    out = tmp_path / "-my film.gif"
    assert (
        main(["rollout", "--commands", "forward:2", "dodge_left", "--size", "64", f"--out={out}"])
        == 0
    )
    with Image.open(out) as film:
        assert (film.size, film.n_frames, film.info["duration"]) == ((192, 64), 13, 50)
        film.seek(12)
        control, painted, game = np.split(np.asarray(film.convert("RGB"), dtype=float)[:44], 3, 1)
    assert np.abs(painted - game).mean() < 12 < np.abs(control - game).mean()


def test_a_player_becomes_an_mp4(tmp_path, capsys):
    out = tmp_path / "fight.mp4"
    flags = ["--seconds", "0.5", "--panels", "game", "--size", "48", "--dynamics", "game", "--json"]
    main(["rollout", "random", "--out", str(out), *flags])
    assert (
        json.loads(capsys.readouterr().out)["frames"]
        == imageio_ffmpeg.count_frames_and_secs(out)[0]
        == 11
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "film.avi"], ".mp4 or .gif"),
        (["--commands", "forwrd:3"], "Did you mean 'forward'"),
        (["--commands", "forward:x"], "like forward:8"),
        (["random", "--commands", "idle"], "not both"),
        (["--panels", "depth"], "Unknown panel"),
        (["--look", "moon"], "Unknown look"),
    ],
)
def test_bad_rollouts_are_explained_and_write_nothing(
    words, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(["rollout", *words]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_keys_become_commands_and_a_tap_waits_a_little():
    keyboard = Keyboard()
    keyboard.press("w"), keyboard.press("left")
    assert keyboard.command(["dodge_left"]) == "forward_left"
    keyboard.press("space"), keyboard.release("space")
    assert keyboard.command([]) == "forward_left"
    assert [keyboard.command(["dodge_left"]) for _ in range(2)] == ["dodge_left", "forward_left"]
    keyboard.press("j"), keyboard.release("j")
    for _ in range(BUFFER_FRAMES):
        keyboard.command([])
    assert keyboard.command(["light_attack"]) == "forward_left"


def test_playing_on_a_virtual_screen_switches_panels_and_records(tmp_path, monkeypatch, world):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    keys = {0: pygame.K_w, 3: pygame.K_TAB, 5: pygame.K_r, 7: pygame.K_j, 10: pygame.K_ESCAPE}
    show, screens = Window._show, []

    def show_and_type(window):
        show(window)
        screens.append(pygame.surfarray.array3d(pygame.display.get_surface()))
        if key := keys.pop(window.tally.frames, None):
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))

    monkeypatch.setattr(Window, "_show", show_and_type)
    assert main(["play", "--size", "128", "--record", str(tmp_path), "--frames", "50"]) == 0
    assert [len(screens[0]), len(screens[-1])] == [128, 192]
    assert (screens[0] != screens[2]).any()
    first, second = (
        [world.commands[c] for c in episode.commands[1:]] for episode in Recording(tmp_path)
    )
    assert first == ["forward"] * 5
    assert second[:3] == ["forward", "forward", "light_attack"]
