"""The onnx package's own node tests: each one passes or is refused, and none is wrong or crashes."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_support import difference, side_by_side, try_infer

CASES = Path(os.environ.get("DARTER_TEST_NODES", Path(onnx.__file__).parent / "backend/test/data/node"))
TYPES = {
    getattr(TensorProto, name) for name in ["FLOAT", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL"]
}
REFUSED = Path(__file__).with_name("refused_node_tests.txt")


class Case:
    def __init__(self, folder):
        self.folder, self.name = folder, folder.name
        self.model = onnx.load(folder / "model.onnx")

    def has_supported_types(self):
        ports = [*self.model.graph.input, *self.model.graph.output]
        return all(port.type.tensor_type.elem_type in TYPES for port in ports)

    def tensors(self, role):
        count = len(getattr(self.model.graph, role))
        paths = [self.folder / f"test_data_set_0/{role}_{index}.pb" for index in range(count)]
        return [numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]

    def inputs(self):
        return dict(zip([port.name for port in self.model.graph.input], self.tensors("input")))

    def verdict(self, found):
        expected = self.tensors("output")
        # The package's own tolerances, but for f16, whose expected values were rounded after every step.
        rtol, atol = (2e-3, 1e-3) if any(array.dtype == np.float16 for array in expected) else (1e-3, 1e-7)
        problem = difference(found, expected, rtol, atol)
        return self, "failed" if problem else "passed", problem


def run_cases(darter, device, cases):
    """Gives each case with its verdict and the reason."""
    models = {case.name: (case.model, case.inputs()) for case in cases}
    model, inputs = models[cases[0].name] if len(cases) == 1 else side_by_side(models)
    done, found = try_infer(darter, model, inputs, "--device", device, "--precision", "f32", "--threads", 1)
    if done.returncode == 0:
        outputs = iter(found)
        return [case.verdict([next(outputs) for _ in case.model.graph.output]) for case in cases]
    verdict = "refused" if done.returncode == 2 and "internal error" not in done.stderr else "failed"
    blamed = [case for case in cases if f"{case.name}/" in done.stderr] or cases
    others = [case for case in cases if case not in blamed]
    return [(case, verdict, done.stderr.strip()) for case in blamed] + (
        run_cases(darter, device, others) if others else []
    )


def run_batches(darter, device, batches):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return [
            row for rows in pool.map(lambda batch: run_cases(darter, device, batch), batches) for row in rows
        ]


def assert_none_fails(results, allowed):
    counts = Counter(verdict for _, verdict, _ in results)
    print(dict(counts))
    failures = [f"{case.name}: {reason}" for case, verdict, reason in results if verdict not in allowed]
    assert not failures, "\n".join(failures)


@pytest.fixture(scope="session")
def cpu_results(darter):
    if not CASES.is_dir():
        pytest.skip(f"onnx {onnx.__version__} has no node tests: set DARTER_TEST_NODES to those of onnx 1.22")
    cases = [Case(folder) for folder in sorted(CASES.glob("test_*"))]
    return run_batches(darter, "cpu", [[case] for case in cases if case.has_supported_types()])


def test_node_tests_pass_or_are_refused(cpu_results):
    assert_none_fails(cpu_results, {"passed", "refused"})
    refused = {case.name for case, verdict, _ in cpu_results if verdict == "refused"}
    listed = set(REFUSED.read_text().split())
    assert not refused - listed, "these used to pass"
    assert not listed - refused, f"these pass now: take them out of {REFUSED.name}"


def test_node_tests_pass_side_by_side(darter, device, cpu_results):
    """Sharing a plan also shows steps that write outside their own values."""
    cases = [case for case, verdict, _ in cpu_results if verdict == "passed"]
    batches = [cases[first : first + 400] for first in range(0, len(cases), 400)]
    assert_none_fails(run_batches(darter, device, batches), {"passed"})
