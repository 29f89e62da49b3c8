import re
from pathlib import Path

from gpuquota._manager import metrics


def test_the_table_lists_exactly_the_metrics_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "operations.md").read_text()
    listed = re.findall(r"^\| `(\w*gpuquota_\w+)` \|", page, re.MULTILINE)
    defined = re.findall(r'"(\w*gpuquota_\w+)"', Path(metrics.__file__).read_text())
    assert {name.removesuffix("_total") for name in listed} == {name.removesuffix("_total") for name in defined}
