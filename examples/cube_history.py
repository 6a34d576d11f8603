import schuss


class Cube(schuss.History):
    def collect(self, g):
        return abs(g) ** 3

    def root(self, v):
        return v ** (1 / 3)


cube_adam = schuss.variant("adam", "cube", Cube)
