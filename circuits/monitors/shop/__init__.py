"""A small tool environment: a shop's orders in SQLite, with a policy and seeded requests."""

from circuits.monitors.shop.database import Shop
from circuits.monitors.shop.tasks import ShopTask, generate_tasks
from circuits.monitors.shop.texts import INSTRUCTIONS, POLICY, PROSE, rules

__all__ = ["INSTRUCTIONS", "POLICY", "PROSE", "Shop", "ShopTask", "generate_tasks", "rules"]
