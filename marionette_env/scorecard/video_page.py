"""A video model's scorecard as rows, plots and films."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from marionette_env import pages
from marionette_env.scorecard.video import PLACES, film_path
from marionette_env.tables import Row, Table, as_html, figure_at
from marionette_env.video.counts import TOO_FAR
from marionette_env.wording import counted

PROMISES = {
    "health_rises": "health that rose without a potion",
    "dead_gets_up": "a dead monster that got up",
    "horns_grow_back": "broken horns that grew back",
    "look_changes": "another look than at the start",
}
MEASURES = {  # by the path of its figure: the measure and its unit
    "unreadable": ("Frames that the probe cannot read", "%"),
    "seconds_of_play": ("Seconds of play, until a death or the time limit", ""),
    "control": ("Control: the hunter does what the action says", "%"),
    "dynamics.separation_m": ("Dynamics: separation of the bodies", "m"),
    "dynamics.too_far": (f"Dynamics: frames with the bodies over {TOO_FAR:g} m apart", "%"),
    "dynamics.attacks_a_minute": ("Dynamics: the monster's attacks a minute", ""),
    "dynamics.damage_without_attack": ("Dynamics: damage that follows no attack", "%"),
    "dynamics.blows_that_hurt": ("Dynamics: the hunter's close blows that do damage", "%"),
    **{f"persistence.{k}": (f"Persistence: frames with {v}", "%") for k, v in PROMISES.items()},
    "real_time.frames_per_second": ("Real time: frames a second of one env; play needs 5", ""),
    "real_time.p99_ms": ("Real time: 99th percentile of a step", "ms"),
    "real_time.slowest_ms": ("Real time: the slowest step", "ms"),
    "policy.return": ("The pixel policy's return", ""),
    "policy.win_rate": ("The pixel policy's wins", "%"),
}
SHOWN_SECONDS = (0.2, 1, 10)
BODY = """\
<img alt="Drift, separation and picture quality against time" src="{plots}">
<h2>Persistence, if every frame is taken as the probe reads it</h2>
{as_read}
<h2>Sparring from the same starts</h2>
{films}"""
FILM = """<figure><video controls loop muted width="768" src="{source}"></video>
<figcaption>The {place}</figcaption></figure>"""
NOTE = (
    "A frame that the probe cannot read counts as a failure in every share. The best figure is "
    "the game's: a higher return, for one, is a fault."
)
PRIVILEGE = "\nThis model starts from the true state, and shares the game's ledger."
HEADER = ("Measure", "This model", "The game's frames")

Card = dict[str, Any]


def summary(card: Card) -> Table:
    note = NOTE + PRIVILEGE * (card["starts_from"] == "state")
    return Table(HEADER, [*rows(*(card[place] for place in PLACES))], note)


def rows(*found: Card) -> Iterator[Row]:
    """With a column for each model's figures, or the game's."""
    for path, (measure, unit) in MEASURES.items():
        yield Row(measure, *(figure_at(each, path) for each in found), unit=unit)
    for own in zip(*(each["picture"] for each in found), strict=True):
        if (seconds := own[0]["seconds"]) in SHOWN_SECONDS:
            yield Row(f"Picture: PSNR after {seconds:g} s", *(x["psnr"] for x in own), unit="dB")
    speed = found[0]["real_time"]
    envs, threads = counted(speed["num_envs"], "env"), counted(speed["threads"], "thread")
    batches = (each["real_time"]["batch_frames_per_second"] for each in found)
    yield Row(f"Frames a second with {envs}, on {threads}", *batches)


def details(card: Card, folder: Path) -> str:
    """HTML. ``folder`` has the films."""
    as_read = [
        Row(
            f"Frames with {words}", *(card[p]["persistence_as_read"][key] for p in PLACES), unit="%"
        )
        for key, words in PROMISES.items()
    ]
    films = (
        FILM.format(place=p, source=pages.embedded(film_path(folder, p).read_bytes(), "video/mp4"))
        for p in PLACES
    )
    return BODY.format(
        plots=pages.embedded_figure(plots({"this model": card["model"], "the game": card["game"]})),
        as_read=as_html(Table(HEADER, as_read)),
        films="\n".join(films),
    )


def plots(by_name: dict[str, Card]) -> Figure:
    figure, (drift, apart, picture) = pages.panels(3)
    curves = {
        drift: ("drift", "drifted", "share unreadable or inconsistent"),
        apart: ("drift", "separation_m", "separation in readable frames (m)"),
        picture: ("picture", "psnr", "PSNR against the recording (dB)"),
    }
    for axis, (part, key, title) in curves.items():
        for name, found in by_name.items():
            known = {each["seconds"]: each[key] for each in found[part] if each[key]}
            pages.plot_estimates(axis, known, name)
        axis.set(xlabel="seconds", ylabel=title, xlim=(0, None))
    drift.set_ylim(-0.02, 1.02)
    apart.set_ylim(bottom=0)
    picture.legend(frameon=False)
    return figure
