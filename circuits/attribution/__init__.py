"""Sweeps, and the graphs and signatures that are made from them."""
