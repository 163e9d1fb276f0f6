"""The page of `darter profile --html`, in headless Chromium."""

import html
import json
import re
import subprocess

import pytest
from browser_kit import chromium
from conftest import ROOT
from small_models import classifier

MARKUP = '</script><img src=x onerror="document.title=1"><!-- & \u2028'

# Appended to the page: it acts as a reader would, and leaves what it saw in the document.
READER = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const column = index => all("#steps tbody tr").map(row => row.cells[index].textContent);
const seen = {title: document.title, names: column(1), images: all("img").length, marked: [], times: []};
seen.placed = all("circle").every(dot => dot.cx.baseVal.value > 0 && dot.cy.baseVal.value > 0);
for (const [step, tag] of ["circle", "rect", "tr"].entries()) {
  all(`${tag}[data-step="${step}"]`)[0].dispatchEvent(new PointerEvent("pointerover", {bubbles: true}));
  seen.marked.push(all(".marked").map(element => element.localName + element.dataset.step));
}
for (const click of [1, 2]) {
  all("#steps th button").find(button => button.textContent === "ms").click();
  seen.times.push(column(4).map(Number));
}
seen.targets = all("#targets:not([hidden]) tbody tr").length;
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def visit(darter, tmp_path_factory):
    """The JSON report, the page's source and what a reader saw."""
    folder = tmp_path_factory.mktemp("page")
    model = classifier(folder / "<b>&.onnx", {"stem": MARKUP})
    page = folder / "report.html"
    flags = ("--device", "cpu", "--repeats", 3, "--target", ROOT / "targets/l4.json", "--json")
    report = darter.json("profile", model, "--html", page, *flags)
    source = page.read_text(encoding="utf-8")
    page.write_text(source + READER, encoding="utf-8")

    done = subprocess.run(
        chromium(folder, "--dump-dom", page.as_uri()), capture_output=True, timeout=300, check=True
    )
    seen = re.search("<output>(.*)</output>", done.stdout.decode())
    return report, source, json.loads(html.unescape(seen[1]))


def test_names_stay_text(visit):
    report, _, seen = visit
    assert seen["names"] == [layer["name"] for layer in report["layers"]]
    assert MARKUP in seen["names"]
    assert (seen["title"], seen["images"]) == ("<b>&.onnx", 0)


def test_pointing_at_a_layer_marks_it_everywhere(visit):
    seen = visit[2]
    assert seen["placed"]
    assert seen["marked"] == [[f"circle{step}", f"rect{step}", f"tr{step}"] for step in range(3)]


def test_the_table_sorts_both_ways(visit):
    falling, rising = visit[2]["times"]
    assert falling == sorted(rising, reverse=True) != rising
    assert rising == sorted(falling)


def test_the_page_is_self_contained(visit):
    _, source, seen = visit
    assert "default-src 'none'" in source
    assert not re.search(r"<(link|script)[^>]*(href|src)=", source)
    assert seen["targets"] == 1
