"""Traces, graphs and feature cards for the eye: in the terminal, in notebooks and on pages."""
