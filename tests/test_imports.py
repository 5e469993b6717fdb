"""No module imports itself by way of others, counting lazy imports too."""

from graphlib import TopologicalSorter

import grimp


def test_import_graph_is_acyclic():
    graph = grimp.build_graph("qqcover", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(
        TopologicalSorter(imports).static_order()
    )  # Raises CycleError, naming the modules.
    assert order.index("qqcover.models.model") < order.index("qqcover.models.mixed")
