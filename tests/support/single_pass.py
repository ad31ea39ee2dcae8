"""Running one pass on a graph that a test has prepared."""

from graphmill.passes import Manager, PassContext


def run_pass(kind, model, *, spare=None, **options):
    """The record of the run. `spare` is the callback that protects nodes."""
    context, manager = PassContext(), Manager()
    manager.register_pass(kind, **options)
    if spare is not None:
        manager.set_callback(spare)
    return context.recorder.record(manager.run_passes(model, context))


def operators(graph):
    return [node.op for node in graph.walk()]
