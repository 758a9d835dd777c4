"""Which of the state observation's fields an env gives."""

from collections.abc import Sequence

from marionette_env.checks import one_of

FIELD_SETS = ("all", "pose", "extras")
# What no picture shows, beside each body's "<name>_move".
UNSEEN = ("potions", "move_progress", "busy_for", "threatens", "strikes_in", "time_left")

Fields = str | Sequence[str]


def check_fields(fields: object) -> None:
    """As far as can be told without a world."""
    if isinstance(fields, str):
        if fields not in FIELD_SETS:
            raise ValueError(
                f"Unknown fields {fields!r:.80}. Choose from: {', '.join(FIELD_SETS)}, or give a "
                "list of field names."
            )
    elif not (isinstance(fields, Sequence) and fields and all(isinstance(n, str) for n in fields)):
        raise ValueError(
            f"fields must be one of {', '.join(FIELD_SETS)}, or a list with at least one field "
            f"name; got {fields!r:.80}."
        )
    elif len(set(fields)) < len(fields):
        raise ValueError(f"fields names a field twice: {', '.join(fields):.200}. Name each once.")


def choose_fields(fields: Fields, known: Sequence[str], bodies: Sequence[str]) -> list[str]:
    """Of the ``known`` names. A list keeps its own order."""
    if not isinstance(fields, str):
        return [one_of("observation field", name, known) for name in fields]
    labels = [f"{body}_move" for body in bodies]
    left_out = {"all": (), "extras": ("state",), "pose": (*UNSEEN, *labels)}[fields]
    return [name for name in known if name not in left_out]
