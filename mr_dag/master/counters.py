"""Counters (section 4.9 of the paper): the sum over each task's winner, kept exactly."""

import math
from collections import Counter
from fractions import Fraction

from mr_dag.protocol.reports import Counters


class Totals:
    """A running sum from which a task's share can be taken back without a trace."""

    def __init__(self) -> None:
        self._whole: dict[str, int] = {}
        self._shares: dict[str, int] = {}
        #: Kept apart, since subtracting floats would leave rounding errors.
        self._floats: dict[str, _FloatSum] = {}

    def add(self, counters: Counters, sign: int = 1) -> None:
        """Add a task's counters, or with ``sign=-1`` take them back."""
        whole, shares = self._whole, self._shares
        for name, value in counters.items():
            shares[name] = shares.get(name, 0) + sign
            if isinstance(value, float):
                self._floats.setdefault(name, _FloatSum()).add(value, sign)
            else:
                whole[name] = whole.get(name, 0) + sign * value

    def get(self, name: str) -> int | float:
        whole = self._whole.get(name, 0)
        floats = self._floats.get(name)
        return floats.plus(whole) if floats and floats.terms else whole

    def read(self) -> Counters:
        return {name: self.get(name) for name in sorted(self._shares) if self._shares[name]}


class _FloatSum:
    def __init__(self) -> None:
        self.terms = 0
        self._finite = Fraction()
        self._others: Counter[str] = Counter()

    def add(self, value: float, sign: int) -> None:
        self.terms += sign
        if math.isfinite(value):
            self._finite += sign * Fraction(value)
        else:
            self._others[str(value)] += sign

    def plus(self, whole: int) -> float:
        exact = self._finite + whole
        try:
            total = float(exact)
        except OverflowError:
            total = math.inf if exact > 0 else -math.inf
        return total + sum(float(other) for other in +self._others)
