"""The public functions. They only connect readers, passes, reports and writers."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netron_export import readers
from netron_export.errors import ExportError
from netron_export.graph.desc import EdgeDesc, GraphDesc, NodeDesc
from netron_export.grouping.modes import GroupFunction
from netron_export.pipeline import questions
from netron_export.pipeline.blame import blame_of, listed, refuse_strangers, tuned, without_trials
from netron_export.pipeline.export import export
from netron_export.pipeline.options import GET_ATTRIBUTES_FN_TYPE, View, relabelled
from netron_export.pipeline.profiles import profiles_of
from netron_export.pipeline.targets import files_read
from netron_export.pipeline.work import bulk_work, prepared
from netron_export.quantization.ranges import drop_ranges
from netron_export.readers.folders import models_of, with_all_models
from netron_export.reports.blame.gate import checked_threshold
from netron_export.reports.blame.report import Blame
from netron_export.reports.check.report import Check
from netron_export.reports.check.rules import rules_from
from netron_export.reports.diff.report import Diff
from netron_export.reports.summary.report import Summary
from netron_export.reports.tuning import Tuning
from netron_export.selection.patterns import Patterns
from netron_export.support import progress
from netron_export.support.sizes import bytes_in
from netron_export.viewers import showing


def load(source: Any, *, example_input: Any = None) -> GraphDesc:
    """Read any source into a ``GraphDesc``, with nothing folded or grouped. An export loads as it was written.

    ``example_input`` is for a ``torch.nn.Module``: a tensor, a tuple of arguments or a dict of keywords.

    >>> graph = load("model.xml")
    >>> graph.nodes[0].type
    'Parameter'
    """
    with bulk_work():
        return readers.read(source, example_input)


def get_graph_desc(
    graph: Any, include_fq_params: bool = False, get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None
) -> tuple[list[NodeDesc], list[EdgeDesc]]:
    """Return the nodes and edges of any source, flat and in the source's order.

    The constant ranges of quantizers are left out unless ``include_fq_params``. A node's ``attrs`` are what
    ``get_attributes_fn`` returns for the source's own node; without one, an NNCF node has its ``metatype``.

    >>> nodes, edges = get_graph_desc("model.xml")
    >>> nodes[0].as_xml_element().tag, edges[0].as_xml_element().tag
    ('layer', 'edge')
    """
    described = load(graph)
    if not include_fq_params:
        described = drop_ranges(described)
    if get_attributes_fn is not None:
        described = relabelled(described, get_attributes_fn, as_text=False)
    elif hasattr(graph, "get_all_nodes"):
        for node in described.nodes:
            node.attrs = {"metatype": node.attrs["metatype"]}
    return described.nodes, described.edges


def save_for_netron(
    graph: Any,
    save_path: str | os.PathLike[str],
    graph_name: str = "Graph",
    include_fq_params: bool = False,
    get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None,
    *,
    group: str | GroupFunction = "auto",
    fold: bool = True,
    only: Patterns | None = None,
    around: str | None = None,
    hops: int = 2,
    example_input: Any = None,
) -> None:
    """Write any source as a topology-only IR that Netron opens. The view options are those of ``save``.

    With the default ``graph_name``, a model that has a name keeps it.

    >>> save_for_netron("model.xml", "graph.xml")
    """
    view = View(group, fold, include_fq_params, only, around, hops, get_attributes_fn)
    name = None if graph_name == "Graph" else str(graph_name)
    export(graph, save_path, view, "netron", name=name, example_input=example_input)


def save(
    source: Any,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    group: str | GroupFunction = "auto",
    fold: bool = True,
    include_fq_params: bool = False,
    only: Patterns | None = None,
    around: str | None = None,
    hops: int = 2,
    depth: int | None = None,
    get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None,
    example_input: Any = None,
    metrics: Mapping[str, float] | None = None,
) -> None:
    """Write any source for a viewer. Unless ``format`` is given, it follows the suffix of ``path``.

    A report of ``blame`` or ``diff`` is a source too. Its page opens with the verdict; other formats get its picture.
    An existing file is replaced only if it is an export, and not one that the source was read from.

    :param format: ``netron`` (.xml), ``html``, ``text`` (.txt), ``dot``, ``svg``, ``png``, ``explorer`` (.json), or
        ``tensorboard``, for which ``path`` is a run's folder.
    :param group: ``auto``, ``none``, ``modules``, ``qdq``, ``partitions``, or a function from the source's own
        node to ``"a/b"`` or ``None``.
    :param fold: make a weight, with the chain that decompresses it, one row of its layer.
    :param include_fq_params: keep the range inputs of quantizers.
    :param only: keep just the layers or groups that match, such as ``"layers.3"``.
    :param around: keep just the layers within ``hops`` of this one.
    :param depth: in text and Graphviz, the levels to show.
    :param get_attributes_fn: gives the attributes to show for the source's own node, or ``None`` for the usual.
    :param metrics: a number for each layer, by its name or module, to show and to colour by. Larger is worse.

    >>> save("model.xml", "block.xml", only="blocks.1")
    """
    view = View(group, fold, include_fq_params, only, around, hops, get_attributes_fn, metrics)
    export(source, path, view, format, depth=depth, example_input=example_input)


def show(
    source: Any,
    *,
    viewer: str = "netron",
    group: str | GroupFunction = "auto",
    fold: bool = True,
    include_fq_params: bool = False,
    only: Patterns | None = None,
    around: str | None = None,
    hops: int = 2,
    get_attributes_fn: GET_ATTRIBUTES_FN_TYPE | None = None,
    example_input: Any = None,
    reuse_server: bool | int = False,
    metrics: Mapping[str, float] | None = None,
) -> None:
    """Show any source: in a notebook inside the cell, elsewhere in the browser. The view options are those of ``save``.

    A report of ``blame`` or ``diff`` is shown with its verdict.

    It returns at once. A script that ends then waits until Netron's page is loaded, or for the other viewers
    until Ctrl-C.

    :param viewer: ``netron``, ``tensorboard`` or ``explorer``.
    :param reuse_server: for ``explorer``, use a Model Explorer that is running: ``True`` to find it, or its port.

    >>> show("model_int8.xml", only="blocks.1")
    Showing the graph at http://127.0.0.1:...
    """
    view = View(group, fold, include_fq_params, only, around, hops, get_attributes_fn, metrics)
    showing.show_graphs(showing.prepared(source, view, viewer, example_input), viewer, reuse_server)


def summarize(source: Any, *, example_input: Any = None) -> Summary:
    """Count what any source holds, and tell which of its layers were quantized and which were left in float.

    >>> summarize("model_int8.xml").to_dict()["statuses"]
    {'W8A8': 6}
    """
    with bulk_work():
        report = questions.summary_of(source, example_input)
    report._inputs = files_read(source)
    return report


def diff(
    before: Any,
    after: Any,
    *,
    example_input: Any = None,
    only_quantization: bool = False,
    profile: bool = False,
    data: Any = None,
    preprocess: Any = None,
) -> Diff:
    """Compare the topologies of any two sources. Counters in names, ids, order and learned values do not count.

    With ``only_quantization``, nothing counts but statuses and schemes. With ``profile``, both models are timed in
    turns, on ``data`` if it is given, as in ``profile``. The report of two timed models starts with the times, which
    are no difference.

    >>> assert not diff("model.xml", "model.xml")
    >>> print(str(diff("model.xml", "model_int8.xml")).splitlines()[1])
    6 layers: float → W8A8
    """
    inputs = files_read(before, after, data=data)
    if profile:
        with progress.shown():
            data = prepared(data, preprocess, before, after)
            before, after = profiles_of([with_all_models(models_of(one)) for one in (before, after)], data)
    elif data is not None or preprocess is not None:
        raise ExportError("data is what profiled models run on. Add profile=True.")
    with bulk_work():
        report = questions.diff_of(before, after, only_quantization, example_input, in_turns=profile)
    report._inputs = inputs
    return report


def profile(model: Any, data: Any = None, *, preprocess: Any = None) -> GraphDesc:
    """Run an OpenVINO or ONNX model on the CPU with its runtime's defaults, and return its kernels with their times.

    The result is a source for every other function. ``data`` and ``preprocess`` are as for ``blame``, and one sample
    is used. A model with static shapes needs none.

    >>> summarize(profile("model_int8.xml", "samples.npz")).to_dict()["profile"]["inputs"]
    'image [1,3,16,16]'
    """
    with progress.shown():
        return profiles_of([model], prepared(data, preprocess, model))[0]


def check(
    source: Any,
    *,
    no_float: bool = False,
    allow: Patterns = (),
    expect: Mapping[str, str] | None = None,
    max_weights: int | str | None = None,
    forbid: str | Sequence[str] = (),
    static_shapes: bool = False,
    delegated: bool = False,
    example_input: Any = None,
) -> Check:
    """Hold any source against some rules. No rule at all, or a pattern that matches nothing, is an error.

    :param no_float: no layer with weights may be ``float`` or ``unknown``, except those that match ``allow``.
    :param expect: for each pattern, the status that its layers must have, or their float type, such as ``f16``.
    :param max_weights: the most that the weights with their scales may take: bytes, or a text such as ``"100MB"``.
    :param forbid: operation types that must not occur.
    :param static_shapes: no input, output or state may have a dynamic size, and no layer may make one.
    :param delegated: a back end or a device must have taken each operation, except those that match ``allow``.

    >>> assert check("model_int8.xml", no_float=True, expect={"blocks": "W8A8"}, max_weights="20kB")
    """
    rules = rules_from(no_float, allow, expect, max_weights, forbid, static_shapes, delegated)
    with bulk_work():
        return questions.check_of(source, rules, example_input)


def blame(
    original: Any,
    quantized: Any,
    data: Any,
    *,
    metric: str | Callable[[Any, Any], float] = "db",
    fallback: Any = None,
    trials: bool = True,
    preprocess: Any = None,
    runtime: str | None = None,
) -> Blame:
    """Run a float model and its quantized twin on samples, and find the layers that cost the accuracy.

    The models are OpenVINO, ONNX, PyTorch or TFLite models or files, of any two kinds; or a GGUF file with its F16
    file or its Hugging Face model.
    A PyTorch twin is from ``convert_pt2e``
    or from torchao's ``quantize_``. ``data`` is an ``nncf.Dataset``, a ``CalibrationDataReader``, any iterable of what
    the model takes, or the path of an ``.npz``, an ``.npy`` or a folder of them; or of a text file, or a folder of
    pictures or sound. It needs no labels, and changes neither model.

    :param metric: ``db``, ``kl``, ``top1``, ``cosine``, or a function of both models' lists of outputs for one sample.
    :param fallback: a third twin, such as the INT8 model, from which repaired layers are taken; or a list of them.
    :param trials: run the real quantizer with the settings that the causes propose, when the report is first read.
    :param preprocess: what prepares text, pictures or sound: a processor's folder or hub name, or a function from a
        path or a line to a sample. By default it is the processor beside the model.
    :param runtime: ``openvino`` runs an ONNX model there, as the second model.

    >>> type(blame("model.xml", "model_int8.xml", "samples.npz").repaired()).__name__
    'Model'
    """
    with progress.shown():
        samples = prepared(data, preprocess, original, quantized)
        report = blame_of(original, quantized, samples, metric, fallback, runtime)
        refuse_strangers(report)
    if not trials:
        without_trials(report, "trials is False")
    report._inputs = files_read(original, quantized, *listed(fallback), data=data)
    return report


def tune(
    original: Any,
    data: Any,
    *,
    quantized: Any = None,
    metric: str | Callable[[Any, Any], float] = "db",
    threshold: float | None = None,
    size: int | str | None = None,
    preprocess: Any = None,
    imatrix: str | os.PathLike[str] | None = None,
) -> Tuning:
    """Quantize a float model with the installed toolkits, and return the best model for a goal, with its code.

    The models, ``data``, ``metric`` and ``preprocess`` are as for ``blame``. An interruption ends the search with the
    best so far.

    :param quantized: a model whose recipe is tried first.
    :param threshold: find the smallest model that holds this value in the metric.
    :param size: or the most accurate one within so many bytes of weights, such as ``"24MB"``.
    :param imatrix: for a GGUF file, an importance matrix that ``llama-quantize`` is to use.

    >>> tune("model.xml", "samples.npz", size="20kB").to_dict()["bytes"] <= 20_000
    True
    """
    from netron_export.accuracy.trials.tuning import Goal

    if (threshold is None) == (size is None):
        raise ExportError("tune needs one goal. Give a threshold or a size.")
    goal = (
        Goal(None, bytes_in(size))
        if threshold is None
        else Goal(checked_threshold(threshold, metric, "threshold"), None)
    )
    with progress.shown():
        samples = prepared(data, preprocess, original, quantized)
        report = Tuning(tuned(original, quantized, samples, metric, goal, imatrix), goal)
    report._inputs = files_read(original, quantized, imatrix, data=data)
    return report
