from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmerit.errors import InputError


@given(units=st.integers(0, 2**112 - 1))
def test_amounts_keep_every_digit(network, units):
    assert network.token.units(Decimal(network.token.text(units))) == units


@pytest.mark.parametrize(("units", "text"), [(0, "0"), (10**21, "1000"), (5 * 10**17, "0.5")])
def test_amounts_read_as_whole_tokens(network, units, text):
    assert network.token.text(units) == text


@pytest.mark.parametrize("amount", ["-1", "1e-19", "1e40", "1e999999999", "NaN"])
def test_an_impossible_amount_is_refused(network, amount):
    with pytest.raises(InputError, match="not an amount"):
        network.token.units(Decimal(amount))
