import re
from pathlib import Path

import yaml

from gpuquota._manager import metrics, series

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "monitoring.md").read_text()


def test_the_table_lists_exactly_the_metrics_that_exist():
    listed = re.findall(r"^\| `(\w*gpuquota_\w+)` \|", PAGE, re.MULTILINE)
    defined = re.findall(r'"(\w*gpuquota_\w+)"', "".join(Path(each.__file__).read_text() for each in (metrics, series)))
    assert {name.removesuffix("_total") for name in listed} == {name.removesuffix("_total") for name in defined}


def test_the_table_lists_exactly_the_alerts_that_exist():
    groups = yaml.safe_load((ROOT / "charts" / "gpuquota" / "alerts.yaml").read_text())["groups"]
    defined = [(rule["alert"], rule["labels"]["severity"]) for group in groups for rule in group["rules"]]
    assert re.findall(r"^\| `(GPUQuota\w+)` \| (\w+) \|", PAGE, re.MULTILINE) == defined
