"""A quick picture of a circuit, for a notebook. A report's graph also shows what was measured."""

from collections.abc import Sequence
from itertools import pairwise

from probes.graph.sites import Component, Edge, Site, neurons_among

MOST_DRAWN, MOST_NAMED_NEURONS = 250, 6
PORT_COLOURS = {"Q": "#e69f00", "K": "#00523c", "V": "#0072b2", None: "#808080"}


def drawn(sites: Sequence[Site]) -> str:
    """As SVG, from the input at the top to the output at the bottom."""
    import pygraphviz  # here, so that nothing else depends on Graphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, size="9,12", nodesep=0.15, ranksep=0.3)
    graph.node_attr.update(shape="box", style="rounded", height=0.3, fontname="sans-serif")
    graph.edge_attr.update(arrowsize=0.6, fontsize=9, fontname="sans-serif")
    neurons = neurons_among(sites)
    edges = [site for site in sites if isinstance(site, Edge)]
    sites = edges or [*dict.fromkeys(site.ends[0].whole for site in sites)]
    if len(sites) > MOST_DRAWN:
        graph.graph_attr.update(label=f"the first {MOST_DRAWN} of {len(sites):,}")
    for site in sites[:MOST_DRAWN]:
        if isinstance(site, Edge):
            style = dict.fromkeys(("color", "fontcolor"), PORT_COLOURS[site.port or None])
            graph.add_edge(site.sender.name, site.target, label=site.port, **style)
    components = sorted(site for site in sites[:MOST_DRAWN] if isinstance(site, Component))
    graph.add_nodes_from(component.name for component in components)
    for mlp in {neuron.whole for neuron in neurons}:
        own = [neuron.name for neuron in neurons if neuron.whole == mlp]
        named = ", ".join(own) if len(own) <= MOST_NAMED_NEURONS else f"{len(own):,} neurons"
        if graph.has_node(mlp.name):
            graph.add_node(mlp.name, label=rf"{mlp}\nonly {named}")
    first_of_layers = [*{c.layer: c.name for c in reversed(components)}.values()][::-1]
    for above, below in pairwise(first_of_layers):
        graph.add_edge(above, below, style="invis")
    for layer in {component.layer for component in components}:
        graph.add_subgraph([c.name for c in components if c.layer == layer], rank="same")
    return graph.draw(format="svg", prog="dot").decode()
