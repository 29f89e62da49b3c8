from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota._api.quantity import format_bytes, format_quantity, parse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2), (2, 2), (0.5, Fraction(1, 2)), ("500m", Fraction(1, 2)), ("1n", Fraction(1, 10**9)), ("1.", 1),
        (".5Ki", 512), ("80Gi", 80 * 2**30), ("3k", 3000), ("1E", 10**18), ("1E3", 1000), ("-1e-3", Fraction(-1, 1000)),
        ("0e999999", 0), ("1e999999999999", 2**63 - 1), ("9" * 5000, 2**63 - 1), ("16Ei", 2**63 - 1),
    ],
    ids=lambda each: str(each)[:20],
)  # fmt: skip
def test_parse(text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["", "1K", "NaN", "1_0", "1 Gi", "Gi", "1GiB", "1e", "\u0661", "1\n"])
def test_what_kubernetes_rejects_is_rejected(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse(text)


@settings(derandomize=True, max_examples=500)
@given(st.text("0123456789.+-eEKMGikmn") | st.text())
def test_any_text_gives_a_bounded_number_or_a_clear_error(text):
    try:
        value = parse(text)
    except ValueError as error:
        value, message = 0, str(error)
        assert "not a quantity" in message
    assert abs(value) < 2**63


@settings(derandomize=True)
@given(st.integers(0, 2**62), st.sampled_from([1, 1000]), st.booleans())
def test_formatting_is_exact(number, divisor, binary):
    assert parse(format_quantity(Fraction(number, divisor), binary=binary)) == Fraction(number, divisor)


def test_sizes_for_people():
    assert [format_bytes(each) for each in (0, 81559 * 2**20, 10 * 2**30)] == ["0", "79.65Gi", "10Gi"]
