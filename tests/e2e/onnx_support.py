"""Making small ONNX models, and running models through `darter infer` and through ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import compose, helper, numpy_helper


def declare(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_model(nodes, inputs, outputs=("y",), constants=None, opset=18, **options):
    """`inputs` and `constants` map names to arrays. The outputs' types are left to the nodes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, array) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **options)


def side_by_side(cases):
    """Makes one model and its inputs of {name: (model, inputs)}, since a GPU is slow to start for each.

    Each case becomes a function, which keeps its own opset.
    """
    merged, merged_inputs = make_model([], {}, []), {}
    for name, (model, inputs) in cases.items():
        graph, renamed = model.graph, compose.add_prefix_graph(model.graph, f"{name}/")
        parameters, arguments = (
            [port.name for port in [*one.input, *one.initializer]] for one in (graph, renamed)
        )
        results, outputs = ([port.name for port in one.output] for one in (graph, renamed))
        merged.functions.append(
            helper.make_function("local", name, parameters, results, graph.node, model.opset_import)
        )
        del renamed.node[:]
        renamed.node.append(helper.make_node(name, arguments, outputs, name=name, domain="local"))
        merged.graph.MergeFrom(renamed)
        merged_inputs |= {f"{name}/{key}": array for key, array in inputs.items()}
    return merged, merged_inputs


def try_infer(darter, model, inputs, *flags, status=None):
    """Gives the finished process and its outputs. The model is a path or a ModelProto."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(model, onnx.ModelProto):
            (folder / "model.onnx").write_bytes(model.SerializeToString())
            model = folder / "model.onnx"
        arguments = []
        for index, (input_name, array) in enumerate(inputs.items()):
            np.save(folder / f"{index}.npy", array)
            arguments += ["--input", f"{input_name}={folder / f'{index}.npy'}"]
        done = darter("infer", model, *arguments, "--output-dir", folder / "out", *flags, status=status)
        paths = sorted(folder.glob("out/*.npy"), key=lambda path: int(path.stem))
        return done, [np.load(path) for path in paths]


def infer(darter, model, inputs, *flags):
    return try_infer(darter, model, inputs, *flags, status=0)[1]


def kernels_of(darter, path, device):
    report = darter.json("profile", path, "--device", device, "--json", "--repeats", "1")
    return [layer["kernel"] for layer in report["layers"]]


def oracle(model, inputs):
    """ONNX Runtime's outputs, with each node computed as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, inputs)


def difference(found, expected, rtol, atol):
    """Says how two lists of arrays differ, or gives None. Only floats have a tolerance."""
    if len(found) != len(expected):
        return f"{len(found)} outputs instead of {len(expected)}"
    for index, (got, want) in enumerate(zip(found, expected, strict=True)):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"output {index} is {got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
        if want.dtype.kind == "f":
            same = np.isclose(got.astype(float), want.astype(float), rtol, atol, equal_nan=True)
        else:
            same = got == want
        if not same.all():
            wrong = np.flatnonzero(~same)
            first = wrong[0]
            return (
                f"output {index} differs in {wrong.size} of {same.size} elements; "
                f"element {first} is {got.flat[first]} instead of {want.flat[first]}"
            )
    return None
