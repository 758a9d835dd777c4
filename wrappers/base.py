"""What the wrappers share: each takes a single or a vector env, and acts in the engine below it."""

from contextlib import ExitStack
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from marionette_env.envs.face import Face
from marionette_env.envs.simulation import Simulation
from marionette_env.isolation import isolated


class _Attachment(ExitStack):
    """What must be closed with the env. A copy of the env has no files open, so it has none."""

    def __reduce__(self) -> tuple:
        return _Attachment, ()


@isolated
class VectorEngineWrapper(VectorWrapper):
    """What each of the wrappers is when it is given a vector env."""

    kind: type | None = None  # the wrapper that it stands for

    def __init__(self, env: VectorEnv, attachment: ExitStack, kind: type | None = None) -> None:
        super().__init__(env)
        self._attachment, self.kind = attachment, kind

    def close(self, **kwargs: Any) -> None:
        self._attachment.close()
        super().close(**kwargs)


class _WrapperType(type):
    """Lets ``isinstance(SeparationCap(envs), SeparationCap)`` hold for a vector env too."""

    def __instancecheck__(cls, instance: object) -> bool:
        kind = instance.kind if type(instance) is VectorEngineWrapper else None
        return issubclass(kind or type(instance), cls)


@isolated
class EngineWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs, metaclass=_WrapperType):
    """A subclass's constructor names its arguments, and ``attach`` does its work."""

    def attach(self, simulation: Simulation, closing: ExitStack, **arguments: Any) -> None:
        raise NotImplementedError

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(env, VectorEnv):
            return super().__new__(cls)
        wrapper = super().__new__(cls)
        cls.__init__(wrapper, env, *args, **kwargs)
        return VectorEngineWrapper(env, wrapper._attachment, cls)

    def __init__(self, env: Any, **arguments: Any) -> None:
        face = getattr(env, "unwrapped", None)
        if not isinstance(face, Face) or not isinstance(env, gym.Env | VectorEnv):
            raise ValueError(
                f"{type(self).__name__} needs an env from gym.make or gym.make_vec of "
                f"'Marionette-v0', got {type(env).__name__}. For SB3, pass it to "
                "make_sb3_env(wrappers=[...])."
            )
        self._attachment = _Attachment()
        self.attach(face.simulation, self._attachment, **arguments)
        if isinstance(env, gym.Env):
            gym.utils.RecordConstructorArgs.__init__(self, **arguments)
            gym.Wrapper.__init__(self, env)

    def close(self) -> None:
        self._attachment.close()
        super().close()
