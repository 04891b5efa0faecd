"""Each way into Turnkeeper, with a method for each feature that it has. See `bench.features`."""

from contextlib import ExitStack

from bench.scene import Scene


class Interface(ExitStack):
    """It starts what it needs when it is entered. Calls that take a token are made as `scene.run`."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.scene = scene

    def __enter__(self) -> "Interface":
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def start(self) -> None:
        pass
