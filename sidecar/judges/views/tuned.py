"""The views that a tuned bundle may name. Training and serving both go through them."""

from sidecar.judges.views.base import View
from sidecar.judges.views.calls import effect_view, intent_view
from sidecar.judges.views.results import opening_view, orders_view

VIEWS: dict[str, View] = {
    "effect": effect_view,
    "intent": intent_view,
    "opening": opening_view,
    "orders": orders_view,
}
