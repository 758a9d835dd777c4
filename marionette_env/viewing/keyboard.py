"""From keys to commands."""

from collections.abc import Collection

HELP = "WASD move | Space dodge | J light | K heavy | L guard | H potion | Tab panels | R restart"
BUFFER_FRAMES = 8  # how long a tap waits for the hunter to be free

_DIRECTIONS = {
    "forward": ("w", "up"),
    "back": ("s", "down"),
    "left": ("a", "left"),
    "right": ("d", "right"),
}
_ACTIONS = {"space": "dodge", "j": "light_attack", "k": "heavy_attack", "h": "potion", "l": "guard"}


class Keyboard:
    """Keys go by pygame's names."""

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
