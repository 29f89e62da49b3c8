from fractions import Fraction

from gpuquota._api.budget import BudgetSpec, exact
from gpuquota._devices.cards import is_model


def price_of(spec: BudgetSpec, model: str | None) -> Fraction | None:
    """A card's hourly price. For an unknown model there is one only if no earlier rate might apply."""
    for rate in spec.gpu_rates:
        if rate.model is None or (model and is_model(rate.model, model)):
            return exact(rate.usd_per_hour)
        if model is None:
            break
    return None
