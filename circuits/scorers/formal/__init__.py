"""Formal checks: one parser reads a step's claims, and Z3 or Lean decides them.

text -> latex -> tokens -> grammar -> chains -> parser -> claims -> z3_checker | lean
"""
