import base64
import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from rewardguard_core.report.plots import data_uri
from rewardguard_core.verdict import Chart, Overlay


def drawn(**fields):
    chart = Chart(**{"title": "", "kind": "line", "x_label": "", "y_label": ""} | fields)
    image = ElementTree.fromstring(base64.b64decode(data_uri(chart).split(",")[1]))
    texts = {each.text: each for each in image.iterfind(".//{*}text")}
    return image, texts, [each.get("d") for each in image.iterfind("{*}path")]


def test_a_value_is_drawn_level_with_its_tick():
    _, texts, paths = drawn(kind="bar", x=["a", "b"], series={"found": [20, 60]}, limits={"limit": 40})
    level = {label: round(float(texts[label].get("y")) - 4, 1) for label in ("0", "20", "40", "60")}
    (bars,) = (path for path in paths if path.endswith("z"))
    assert list(map(float, re.findall(r"V([\d.]+)", bars))) == [level["20"], level["0"], level["60"], level["0"]]
    assert level["60"] < level["20"] and sum(f",{level['40']}H" in path for path in paths) == 2  # with the grid's


labels = st.text() | st.sampled_from(["<script>alert(1)</script>", '"/><image href="x"/>', "\0\ud800"])


@given(st.sampled_from(["line", "bar"]), labels, st.lists(st.floats(), max_size=4), st.booleans())
def test_any_numbers_stay_in_the_picture_and_any_name_stays_text(kind, label, values, named):
    x = [label if named and kind == "bar" else at for at in range(len(values))]
    overlay = Overlay(label=label, x=list(range(len(values))), y=values)
    image, _, paths = drawn(kind=kind, title=label, x=x, series={label: values}, marks={label: 1}, overlay=overlay)
    assert {each.tag.split("}")[1] for each in image.iter()} == {"svg", "marker", "circle", "rect", "text", "path", "g"}
    assert all(0 <= float(number) <= 800 for path in paths for number in re.findall(r"[^MVHvhz, ]+", path))
