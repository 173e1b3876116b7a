"""Spread work over Ray's workers. With no cluster, the same functions run in this process."""
