"""Models in which the data decides sizes, branches or iterations, against ONNX Runtime. Each session runs
several inputs, since a plan that was right for one count must not be used wrongly for the next.
"""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx_support import difference, oracle, try_infer

api = pytest.importorskip("darter", reason="the Python package is not built")
F32 = np.float32


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, F32)


def parse(text, opset=18, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]> {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()
    )
    return model


@pytest.fixture
def check(device):
    def compare(model, *feeds):
        session = api.InferenceSession(model.SerializeToString(), device=device, precision="f32")
        results = [session.run(None, feed) for feed in feeds]
        # Compared only now, which also shows that a later run leaves earlier outputs alone.
        for found, feed in zip(results, feeds):
            assert difference(found, oracle(model, feed), rtol=1e-4, atol=1e-4) is None
        return results

    return compare


SELECT = """g (float[n, 4, 6, 6] x, float[n] score) => (float[?, ?] y) {{
    keep = Greater(score, zero)
    rows = Compress<axis = 0>(x, keep)
    {}
}}"""
COUNTS = [17, 0, 1, 40, 18, 33, 17]


@pytest.mark.parametrize(
    "head",
    [
        "a = Conv(rows, w) b = Relu(a) c = Flatten(b) d = Gemm(c, v) y = Softmax<axis = 1>(d)",
        # These mix the rows, so padding them would show.
        "a = Conv(rows, w) c = Flatten(a) d = Gemm(c, v) e = Softmax<axis = 0>(d) y = MatMul(e, u)",
        "a = Conv(rows, w) c = Flatten(a) y = Gemm<transB = 1>(c, c)",
        "a = Conv(rows, w) c = Reshape(a, narrow) y = MatMul(c, u)",
    ],
)
def test_a_network_on_the_rows_that_are_kept(check, head):
    weights = {"w": normal(5, 4, 3, 3) / 6, "v": normal(80, 8) / 9, "u": normal(8, 3), "narrow": [-1, 8]}
    model = parse(SELECT.format(head), zero=F32(0), **weights)
    feeds = [
        {"x": normal(40, 4, 6, 6, seed=count), "score": F32(np.random.default_rng(0).permutation(40) < count)}
        for count in COUNTS
    ]
    check(model, *feeds)


def test_if_on_data_runs_the_branch_of_each_input(check):
    model = parse(
        """g (float[1, 3, 20, 20] x) => (float[1, ?, ?, ?] y) {
            mean = ReduceMean<keepdims = 0>(x)
            bright = Greater(mean, zero)
            z = If(bright) <
                then_branch = a () => (float[1, 4, 18, 18] p) { c = Conv(x, w) p = Relu(c) },
                else_branch = b () => (float[1, 4, 9, 9] q) { q = Conv<strides = [2, 2]>(x, w) }>
            d = Conv(z, v)
            y = Add(d, z)
        }""",
        zero=F32(0),
        w=normal(4, 3, 3, 3),
        v=normal(4, 4, 1, 1),
    )
    results = check(model, *({"x": normal(1, 3, 20, 20) + shift} for shift in (1, -1, 2)))
    assert [y.shape[2] for (y,) in results] == [18, 9, 18]


def test_the_reports_take_a_model_that_runs_in_parts(darter, device, tmp_path):
    text = """g (float[1, 3, 20, 20] x) => (int64[4, ?] y) {
        [layer] features = Conv(x, w)
        active = Greater(features, zero)
        found = NonZero(active)
        y = Concat<axis = 1>(found, found)
    }"""
    onnx.save(parse(text, zero=F32(0), w=normal(4, 3, 3, 3)), tmp_path / "model.onnx")
    arguments = [tmp_path / "model.onnx", "--device", device]
    done = darter("inspect", *arguments)
    assert "layer" in done.stdout
    assert "only what comes before" in done.stderr
    assert darter.json("bench", *arguments, "--repeats", 3, "--json")["images_per_second"] > 0


def test_a_crop_that_the_data_chooses(check):
    model = parse(
        """g (float[1, 2, 30, 30] x) => (float[1, 3, ?, ?] y) {
            sums = ReduceSum<keepdims = 0>(x, others)
            top = ArgMax(sums)
            bottom = Add(top, five)
            strip = Slice(x, top, bottom, two)
            y = Conv<pads = [1, 1, 1, 1]>(strip, w)
        }""",
        others=[0, 1, 3],
        five=[5],
        two=[2],
        w=normal(3, 2, 3, 3),
    )
    check(model, *({"x": normal(1, 2, 30, 30, seed=seed)} for seed in range(4)))


def test_a_loop_that_ends_by_its_data_and_collects_three_ways(check):
    model = parse(
        """g (float[2, 3] x)
        => (float[2, 3] last, float[?, 3] joined, float[?, 2, 3] stacked, float[2, ?] listed) {
            size = ReduceL1<keepdims = 0>(x)
            go = Less(size, limit)
            empty = SequenceEmpty()
            last, joined, list, stacked = Loop("", go, x, x, empty) <body = body (
                int64 i, bool unused, float[2, 3] now, float[?, 3] before, seq(float[2, 3]) items
            ) => (bool again, float[2, 3] next, float[?, 3] after, seq(float[2, 3]) more, float[2, 3] each) {
                next = MatMul(now, w)
                after = Concat<axis = 0>(before, next)
                number = Cast<to = 1>(i)
                each = Add(next, number)
                more = SequenceInsert(items, each)
                grown = ReduceL1<keepdims = 0>(next)
                again = Less(grown, limit)
            }>
            whole = SequenceInsert(list, x)
            listed = ConcatFromSequence<axis = 1>(whole)
        }""",
        limit=F32(100),
        w=F32(np.eye(3) * 2),
    )
    results = check(model, *({"x": normal(2, 3) * scale} for scale in (1, 0.001, 10)))
    assert len({len(result[2]) for result in results}) == 3


def test_a_loop_whose_iterations_share_the_threads(check):
    """Each gives some rows of x. Some give more of them than the first, and one may end the loop."""
    model = parse(
        """g (float[9, 30000] x, int64[n] counts, int64 last) => (float[?, 30000] joined, float[?] sums) {
            trips = Size(counts)
            none = Slice(x, start, start)
            joined, sums = Loop(trips, yes, none) <body = body (int64 i, bool unused, float[?, 30000] before)
            => (bool again, float[?, 30000] after, float sum) {
                count = Gather(counts, i)
                end = Unsqueeze(count, start)
                rows = Slice(x, start, end)
                number = Cast<to = 1>(i)
                moved = Add(rows, number)
                after = Concat<axis = 0>(before, moved)
                sum = ReduceMax<keepdims = 0>(moved)
                again = Less(i, last)
            }>
        }""",
        start=np.int64([0]),
        yes=True,
    )
    cases = [([2] * 20, 99), ([2] * 20, 7), ([2] * 9 + [5] + [2] * 10, 99), ([2] * 20, 0), ([1] * 40, 99)]
    feeds = [
        {"x": normal(9, 30000, seed=seed), "counts": np.int64(counts), "last": np.array(last)}
        for seed, (counts, last) in enumerate(cases)
    ]
    assert [len(result[0]) for result in check(model, *feeds)] == [40, 16, 43, 2, 40]


def test_chains_of_host_steps_run_side_by_side(check):
    chain = """column{0} = Gather<axis = 1>(rows, index{0})
        keep{0} = Greater(column{0}, zero)
        kept{0} = Compress<axis = 0>(rows, keep{0})
        part{0} = Mul(kept{0}, kept{0})
    """
    model = parse(
        f"""g (float[n, 40] x, bool[n] wanted) => (float[?, 40] y) {{
            rows = Compress<axis = 0>(x, wanted)
            {"".join(chain.format(n) for n in range(40))}
            y = Concat<axis = 0>({", ".join(f"part{n}" for n in range(40))})
        }}""",
        zero=F32(0),
        **{f"index{n}": n for n in range(40)},
    )
    check(model, *({"x": normal(n, 40), "wanted": np.arange(n) % 3 > 0} for n in [30, 1, 200] * 5))


def test_fixed_loops_scans_and_sequences_stay_in_one_plan(check, darter, tmp_path):
    model = parse(
        """g (float[4, 6] x) => (float[4, 6] y, float[4, 6] sums, float[3, 4, 2] parts) {
            y = Loop(three, "", x) <
            body = a (int64 i, bool c, float[4, 6] now) => (bool d, float[4, 6] next) {
                d = Identity(c)
                next = Tanh(now)
            }>
            total, sums = Scan(zeros, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1],
                body = b (float[4] s, float[4] column) => (float[4] t, float[4] u) {
                    t = Add(s, column)
                    u = Neg(t)
                }>
            list = SplitToSequence<axis = 1>(x, two)
            first = SequenceAt(list, minus_three)
            shorter = SequenceErase(list)
            changed = SequenceInsert(shorter, first, one)
            parts = ConcatFromSequence<axis = 0, new_axis = 1>(changed)
        }""",
        one=1,
        two=2,
        three=3,
        minus_three=-3,
        zeros=np.zeros(4, F32),
    )
    check(model, {"x": normal(4, 6)})
    onnx.save(model, tmp_path / "model.onnx")
    assert "tanh" in darter("inspect", tmp_path / "model.onnx", "--device", "cpu").stdout.lower()


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize(
    "setting", ['mode = "avg"', 'mode = "max"', 'coordinate_transformation_mode = "output_half_pixel"']
)
def test_roi_align(check, ratio, setting):
    model = parse(
        f"""g (float[2, 5, 20, 24] x, float[n, 4] boxes, int64[n] images) => (float[n, 5, 3, 4] y) {{
            y = RoiAlign<output_height = 3, output_width = 4, sampling_ratio = {ratio}, spatial_scale = 0.5,
                         {setting}>(x, boxes, images)
        }}"""
    )

    def feed(count, size):
        rng = np.random.default_rng(count)
        corners = rng.uniform(-8, 44, (count, 2))
        boxes = F32(np.hstack([corners, corners + rng.uniform(0.1, size, (count, 2))]))
        return {"x": normal(2, 5, 20, 24), "boxes": boxes, "images": rng.integers(2, size=count)}

    check(model, feed(19, 10), feed(20, 60), feed(1, 30), feed(0, 1))


@pytest.mark.parametrize("scatter", ["ScatterND", "ScatterElements"])
def test_scattered_rows_may_repeat_or_be_missing(check, scatter):
    spread = "at = Identity(column)" if scatter == "ScatterND" else "s = Shape(rows) at = Expand(column, s)"
    model = parse(
        f"""g (float[30, 4] x, float[30] score) => (float[30, 6] y) {{
            keep = Greater(score, zero)
            found = NonZero(keep)
            column = Transpose(found)
            picked = GatherND(x, column)
            rows = MatMul(picked, w)
            {spread}
            ground = Expand(seven, size)
            once = {scatter}(ground, at, rows)
            other = MatMul(picked, v)
            twice = {scatter}(once, at, other)
            y = Relu(twice)
        }}""",
        zero=F32(0),
        seven=F32(7),
        size=[30, 6],
        w=normal(4, 6),
        v=normal(4, 6, seed=1),
    )
    check(model, *({"x": normal(30, 4), "score": normal(30) + shift} for shift in (0, 9, -9)))


def test_unique_and_suppression_within_a_function(check):
    model = parse(
        """g (float[1, 300, 4] boxes, float[1, 2, 300] scores)
        => (int64[?] classes, int64[?] counts, int64[?, 3] kept) {
            classes, counts, kept = local.Count(boxes, scores, most, iou, one)
        }
        <domain: "local", opset_import: ["" : 18]>
        Count (b, s, most, iou, one) => (classes, counts, kept) {
            kept = NonMaxSuppression(b, s, most, iou)
            column = Gather<axis = 1>(kept, one)
            classes, first, inverse, counts = Unique(column)
        }""",
        most=[250],
        iou=F32([0.2]),
        one=1,
    )
    aside = F32(np.arange(300) % 7 * 20)[:, None]
    check(model, *({"boxes": normal(1, 300, 4) + aside * k, "scores": normal(1, 2, 300)} for k in (0, 1)))


def test_an_error_names_its_node_and_the_session_goes_on(device):
    model = parse(
        """g (float[8] x) => (float[2, ?] y) {
            negative = Less(x, zero)
            kept = Compress(x, negative)
            [pairs] y = Reshape(kept, two)
        }""",
        zero=F32(0),
        two=[2, -1],
    )
    session = api.InferenceSession(model.SerializeToString(), device=device)
    with pytest.raises(api.Error, match=r"'pairs'.*cannot reshape \[3\]"):
        session.run(None, {"x": np.arange(8, dtype=F32) - 3})
    assert session.run(None, {"x": np.arange(8, dtype=F32) - 4})[0].tolist() == [[-4, -3], [-2, -1]]


def test_a_loop_without_end_is_stopped(darter):
    model = parse(
        """g (float x) => (float y) {
            y = Loop("", "", x) <body = a (int64 i, bool c, float now) => (bool c, float now) {}>
        }"""
    )
    assert "limit of 1000000 iterations" in try_infer(darter, model, {"x": F32(1)}, status=2)[0].stderr


class TestEndingAtAnInnerTensor:
    MODEL = parse(
        """g (float[2, 3] x, float[3] scale) => (float[2, 3] y) {
            [rectify] features = Relu(x)
            scaled = Mul(features, scale)
            y = local.Unknown(scaled)
        }"""
    )

    def test_cuts_off_what_is_unsupported(self, darter, device):
        x, scale = normal(2, 3), normal(3)
        flags = ["--output", "scaled", "--output", "features", "--device", device]
        _, found = try_infer(darter, self.MODEL, {"x": x, "scale": scale}, *flags, status=0)
        assert difference(found, [x.clip(0) * scale, x.clip(0)], 1e-6, 0) is None

    def test_drops_the_inputs_that_it_does_not_need(self):
        session = api.InferenceSession(self.MODEL.SerializeToString(), output=["features"])
        assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["x", "features"]

    @pytest.mark.parametrize(("name", "hint"), [("nope", "no tensor 'nope'"), ("rectify", "is 'features'")])
    def test_a_wrong_name_is_explained(self, darter, name, hint):
        assert hint in try_infer(darter, self.MODEL, {}, "--output", name, status=2)[0].stderr
