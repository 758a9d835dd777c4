"""What an env that was pickled with ``cuda_graph=True`` by an earlier release names."""


class GraphedStep:
    """Graphs now belong to the engine, so this keeps nothing."""

    def __init__(self, simulation: object, step: object) -> None:
        pass
