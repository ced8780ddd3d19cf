from types import SimpleNamespace

from mlprobe.agents.sensors.torch.repeats import Repeats

ONE, TWIN = SimpleNamespace(address=1), SimpleNamespace(address=2)


def test_a_graph_that_repeats_is_seldom_searched():
    searches = []
    repeats = Repeats(lambda node: searches.append(node) or ONE)
    assert [repeats.module_of(number, "place") for number in range(320)] == [ONE] * 320
    assert len(searches) == 24


def test_once_twins_have_shared_a_place_every_node_is_searched_for():
    repeats = Repeats(lambda owner: owner)
    turns = [ONE, TWIN, *[ONE] * 20, TWIN]
    assert [repeats.module_of(owner, "place") for owner in turns] == turns
    turns = [*[ONE] * 20, TWIN]
    assert [repeats.module_of(owner, "another place") for owner in turns] == turns
