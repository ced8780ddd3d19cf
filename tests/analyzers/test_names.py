import fnmatch
import random

from mlprobe.analyzers.platforms.names import matches


def test_globs_match_as_fnmatch_does():
    chance = random.Random(0)

    def word(letters):
        return "".join(chance.choices(letters, k=chance.randint(1, 4)))

    for _ in range(2000):
        globs, name = [word("ab.*?") for _ in range(chance.randint(0, 3))], word("ab.")
        expected = any(fnmatch.fnmatchcase(name, glob) for glob in globs)
        assert matches(" ".join(globs), name) == expected
