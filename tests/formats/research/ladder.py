class Ladder:
    """A searcher of the user's own: climbs by `rise` from each point to the next."""

    def __init__(self, space, seed, rise):
        self.space, self.rise = space, rise

    def suggest(self, history):
        return self.space.from_unit([self.rise * (len(history) + 1)])
