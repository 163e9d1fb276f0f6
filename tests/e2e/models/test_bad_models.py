"""A model that cannot run is refused with status 2 and a message that names the cause."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from onnx_support import infer, make_model, try_infer

X = {"x": np.ones((1, 2, 4, 4), np.float32)}
WEIGHTS = {"w": np.arange(4, dtype=np.float32).reshape(2, 2, 1, 1)}


def refusal(darter, model, inputs=X):
    done, outputs = try_infer(darter, model, inputs, "--device", "cpu", status=2)
    assert not outputs
    assert "internal error" not in done.stderr
    return done.stderr


def conv_model(**attributes):
    return make_model([node("Conv", ["x", "w"], ["y"], name="stem", **attributes)], X, constants=WEIGHTS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n\n<!DOCTYPE html><html></html>", "web page"),
        (pickle.dumps({"weight": [1.0]}, protocol=2), "PyTorch checkpoint"),
        (b"\x10\0\0\0\0\0\0\0" + b'{"weight": {}}  ', "safetensors"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(darter, tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    message = refusal(darter, tmp_path / "m.onnx")
    assert cause in message and "m.onnx" in message


def test_zipped_checkpoint_folder_and_missing_file(darter, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    assert "PyTorch checkpoint" in refusal(darter, tmp_path / "model.pt")
    assert "a folder" in refusal(darter, tmp_path)
    assert "No such file" in refusal(darter, tmp_path / "absent.onnx")


def test_file_cut_short_anywhere(darter, tmp_path):
    model = make_model([node("Conv", ["x", "w"], ["y"])], X, constants=WEIGHTS)
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in [*range(1, len(content), 7), len(content) - 6, len(content) - 1]:
        (tmp_path / "m.onnx").write_bytes(content[:length])
        assert "cut short" in refusal(darter, tmp_path / "m.onnx"), length


def test_one_message_lists_everything_unsupported(darter):
    nodes = [
        node("Det", ["x"], ["a"]),
        node("Frobnicate", ["a"], ["b"], domain="local"),
        node("Relu", ["b"], ["c"], leak=0.5),
        node("Pad", ["c", "pads"], ["d"], mode="mirror"),
        node("Det", ["d"], ["y"]),
        node("Unique", ["x"], ["unused"]),
    ]
    message = refusal(darter, make_model(nodes, X, constants={"pads": np.zeros(8, np.uint32)}))
    for item in ["Det", "local.Frobnicate", "Relu with the attribute leak", "Pad with mode=mirror", "uint32"]:
        assert message.count(item) == 1
    assert "Unique" not in message


BROKEN = {
    "cycle": ([node("Add", ["x", "y"], ["a"]), node("Relu", ["a"], ["y"])], {}),
    "reads 'ghost'": ([node("Add", ["x", "ghost"], ["y"])], {}),
    "already defined": ([node("Relu", ["x"], ["y"]), node("Abs", ["x"], ["y"])], {}),
    "[1, 2, 4, 4] and [3] do not broadcast": (
        [node("Add", ["x", "c"], ["y"])],
        {"c": np.ones(3, np.float32)},
    ),
    "must agree": ([node("Add", ["x", "c"], ["y"])], {"c": np.ones(4, np.int64)}),
    "do not suit the input": ([node("Conv", ["x", "w"], ["y"])], {"w": np.ones((2, 3, 1, 1), np.float32)}),
    "cannot reshape [1, 2, 4, 4] to [5, -1]": ([node("Reshape", ["x", "s"], ["y"])], {"s": [5, -1]}),
    "more than 2^40 elements": ([node("Tile", ["x", "r"], ["y"])], {"r": [2**62, 2**62, 1, 1]}),
    "a step is zero": ([node("Slice", ["x", "z", "z", "z", "z"], ["y"])], {"z": [0]}),
    "index 2 lies outside": ([node("Gather", ["x", "i"], ["y"], axis=1)], {"i": [2]}),
    "does not fit": ([node("MaxPool", ["x"], ["y"], kernel_shape=[9, 9])], {}),
    "input 1 is missing": ([node("Add", ["x"], ["y"])], {}),
    "must be an integer": ([node("Softmax", ["x"], ["y"], axis="last")], {}),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_broken_graph(darter, cause):
    nodes, constants = BROKEN[cause]
    assert cause in refusal(darter, make_model(nodes, X, constants=constants))


def test_message_names_the_node_and_the_value(darter):
    assert "node 'stem' (Conv): strides holds 0" in refusal(darter, conv_model(strides=[0, 1]))


@pytest.mark.parametrize(
    ("dims", "cause"), [([2, 2, 3, 3], "takes 144 bytes"), ([2**40, 2**40], "2^40"), ([-4], "negative")]
)
def test_weights_that_disagree_with_their_shape(darter, dims, cause):
    model = conv_model()
    model.graph.initializer[0].dims[:] = dims
    assert cause in refusal(darter, model)


@pytest.mark.parametrize("opset", [6, 99])
def test_opset_out_of_range(darter, opset):
    assert f"opset {opset}" in refusal(darter, make_model([node("Relu", ["x"], ["y"])], X, opset=opset))


def test_a_tool_that_needs_one_plan_names_the_node_that_depends_on_data(darter, tmp_path):
    image = {"x": np.ones((1, 3, 32, 32), np.float32)}
    nodes = [
        node("ReduceMax", ["x"], ["a"], keepdims=0),
        node("Range", ["a", "a", "a"], ["y"], name="count"),
    ]
    (tmp_path / "model.onnx").write_bytes(make_model(nodes, image).SerializeToString())
    message = darter("check", tmp_path / "model.onnx", "--device", "cpu", status=2).stderr
    assert "node 'count'" in message
    assert "--output NAME" in message


def test_function_that_calls_itself(darter):
    call = node("Again", ["x"], ["y"], domain="local")
    function = helper.make_function("local", "Again", ["x"], ["y"], [call], [helper.make_opsetid("", 18)])
    assert "limit of 32" in refusal(darter, make_model([call], X, functions=[function]))


def test_functions_that_multiply(darter):
    def calls(level):
        name, domain = (f"F{level}", "local") if level < 30 else ("Identity", "")
        return [node(name, ["x"], ["a"], domain=domain), node(name, ["a"], ["y"], domain=domain)]

    functions = [helper.make_function("local", f"F{i}", ["x"], ["y"], calls(i + 1), []) for i in range(30)]
    assert "more than 200000 nodes" in refusal(darter, make_model(calls(0), X, functions=functions))


class TestExternalData:
    @staticmethod
    def save(folder, location, offset=0):
        model = conv_model()
        tensor = model.graph.initializer[0]
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": 16}.items():
            tensor.external_data.append(onnx.StringStringEntryProto(key=key, value=str(value)))
        folder.mkdir(exist_ok=True)
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return folder / "m.onnx"

    def test_is_read_from_a_subfolder_at_any_offset(self, darter, tmp_path):
        (tmp_path / "weights").mkdir()
        (tmp_path / "weights/w.bin").write_bytes(b"abc" + WEIGHTS["w"].tobytes())
        assert infer(darter, self.save(tmp_path, "weights/w.bin", 3), X)[0][0, :, 0, 0].tolist() == [1, 5]

    def test_is_read_from_a_cache_of_links(self, darter, tmp_path):
        model = self.save(tmp_path / "blobs", "w.bin")
        (tmp_path / "blobs/1234").write_bytes(WEIGHTS["w"].tobytes())
        (tmp_path / "snapshot").mkdir()
        (tmp_path / "snapshot/m.onnx").symlink_to(model)
        (tmp_path / "snapshot/w.bin").symlink_to("../blobs/1234")
        assert infer(darter, tmp_path / "snapshot/m.onnx", X)[0][0, :, 0, 0].tolist() == [1, 5]

    def test_must_lie_in_the_models_folder(self, darter, tmp_path):
        outside = tmp_path / "outside.bin"
        outside.write_bytes(WEIGHTS["w"].tobytes())
        (tmp_path / "model").mkdir()
        (tmp_path / "model/link.bin").symlink_to(outside)
        for location in ["../outside.bin", outside, "link.bin"]:
            assert "outside the model's folder" in refusal(darter, self.save(tmp_path / "model", location))

    def test_missing_or_cut_short(self, darter, tmp_path):
        assert "w.bin: No such file" in refusal(darter, self.save(tmp_path, "w.bin"))
        (tmp_path / "w.bin").write_bytes(bytes(15))
        assert "cut short" in refusal(darter, self.save(tmp_path, "w.bin"))
        assert "cut short" in refusal(darter, self.save(tmp_path, "w.bin", 2**64 - 8))
