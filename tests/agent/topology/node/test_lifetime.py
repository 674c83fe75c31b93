import gc
import weakref

from railwatch.agent.topology.graph import Graph


def test_what_is_derived_from_a_graph_goes_with_it():
    class View:
        def __init__(self, graph):
            self.graph = graph

    view = weakref.ref(Graph().derived(View))
    gc.collect()
    assert view() is None
