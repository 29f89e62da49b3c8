import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota._api.cel import SelectorError, device_content, selects
from gpuquota._api.dra import SliceDevice

DEVICE = {
    "attributes": {"version": {"version": "1.2.3-rc.2+build"}, "modes": {"strings": ["a", "b"]}, "x.io/n": {"int": 0}},
    "capacity": {"memory": {"value": "80Gi"}},
}
CONTENT = device_content("d.io", msgspec.convert(DEVICE, SliceDevice))
OWN, MEMORY = "device.attributes['d.io']", "device.capacity['d.io'].memory"


@pytest.mark.parametrize(
    "expression",
    [
        f"{MEMORY}.isGreaterThan(quantity('10Gi')) && {MEMORY} == quantity('81920Mi')",
        f"{MEMORY}.add(1).asInteger() == 85899345921 && !quantity('1m').isInteger()",
        f"{OWN}.version.isLessThan(semver('1.2.3')) && {OWN}.version.isLessThan(semver('1.2.3-rc.10'))",
        "semver('v1.02', true) == semver('1.2.0') && !isSemver('1.2') && !isQuantity('1K')",
        f"{OWN}.version == semver('1.2.3-rc.2') && {OWN}.version.minor() == 2 && {OWN}.version.patch() == 3",
        "!isSemver('1.2.3-01') && !isSemver('1.2.3+a..b') && !isSemver('v1.2.3')",
        f"{OWN}.modes.includes('b') && device.attributes['x.io'].n.includes(0)",
        "!has(device.attributes['absent.io'].n) && !('absent.io' in device.attributes['d.io'])",
        "!device.allowMultipleAllocations",
    ],
)
def test_true(expression):
    assert selects(expression, CONTENT)
    assert not selects(f"!({expression})", CONTENT)


@pytest.mark.parametrize(
    "expression",
    [f"{OWN}.absent == 1", "device.driver", "url('https://a').getHost() == 'a'", f"{MEMORY}.major() == 1", "(("],
)
def test_a_failure_is_not_a_mismatch(expression):
    with pytest.raises(SelectorError):
        selects(expression, CONTENT)


_WORDS = [
    OWN,
    MEMORY,
    ".version",
    ".modes",
    ".compareTo(",
    "quantity(",
    "semver(",
    "'1'",
    "1",
    ")",
    "==",
    "&&",
    "[",
    "]",
    "'\\x00'",
]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(_WORDS), max_size=8).map("".join) | st.text())
def test_any_text_gives_a_boolean_or_a_selector_error(expression):
    try:
        result = selects(expression, CONTENT)
    except SelectorError:
        return
    assert isinstance(result, bool)
