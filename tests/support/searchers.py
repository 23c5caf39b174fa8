"""Searchers such as a user might plug in."""


class Stubborn:
    """Always the same point."""

    def __init__(self, space, seed, at=0.5):
        self.point = space.from_unit([at] * len(space.dimensions))

    def suggest(self, history):
        return self.point


class Says:
    def __init__(self, answer):
        self.answer = answer

    def suggest(self, history):
        return self.answer
