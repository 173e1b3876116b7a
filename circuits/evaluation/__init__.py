"""Measurements on unseen problems, with intervals and controls."""
