"""From keys to commands."""

from collections.abc import Collection, Sequence

BUFFER_FRAMES = 8  # how long a tap waits for the hunter to be free

_DIRECTIONS = {
    "forward": ("w", "up"),
    "back": ("s", "down"),
    "left": ("a", "left"),
    "right": ("d", "right"),
}
_ACTIONS = {"space": "dodge", "j": "light_attack", "k": "heavy_attack", "h": "potion", "l": "guard"}


class Keyboard:
    """For the bundled game. Keys go by pygame's names."""

    help = (
        "WASD move | Space dodge | J light | K heavy | L guard | H potion | Tab panels | R restart"
    )

    def __init__(self) -> None:
        self.held: set[str] = set()
        self.tapped, self.patience = "", 0

    def press(self, key: str) -> None:
        self.held.add(key)
        if key in _ACTIONS:
            self.tapped, self.patience = key, BUFFER_FRAMES

    def release(self, key: str) -> None:
        self.held.discard(key)

    def command(self, obeyed: Collection[str]) -> str:
        """This frame's command, out of the names that would be ``obeyed``."""
        pressed = {name for name, keys in _DIRECTIONS.items() if self.held.intersection(keys)}
        axes = [pressed & pair for pair in ({"forward", "back"}, {"left", "right"})]
        course = [axis.pop() for axis in axes if len(axis) == 1]
        waiting = [self.tapped] if self.patience > 0 else []
        self.patience -= 1
        for key in waiting + [key for key in _ACTIONS if key in self.held]:
            action = _ACTIONS[key]
            if action == "dodge":
                action = f"dodge_{course[-1] if course else 'back'}"
            if action in obeyed:
                self.patience = 0
                return action
        return "_".join(course) or "idle"


class TokenPicker:
    """For an imported world, whose commands mean nothing that keys could stand for."""

    def __init__(self, commands: Sequence[str]) -> None:
        self.commands, self.chosen = commands, 0

    @property
    def help(self) -> str:
        return f"{self.commands[self.chosen]} | arrows choose an action | Tab panels | R restart"

    def press(self, key: str) -> None:
        step = {"left": -1, "right": 1, "down": -10, "up": 10}.get(key, 0)
        self.chosen = (self.chosen + step) % len(self.commands)

    def release(self, key: str) -> None:
        """A choice holds until the next one."""

    def command(self, obeyed: Collection[str]) -> str:
        return self.commands[self.chosen]
