from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """One measurement, with its goal if it has one."""

    name: str
    value: float
    unit: str
    lower_bound: float | None = None
    upper_bound: float | None = None

    @property
    def goal_status(self) -> str:
        if self.lower_bound is not None:
            return f"{'meets' if self.value >= self.lower_bound else 'MISSES'} ≥ {self.lower_bound:g}"
        if self.upper_bound is not None:
            return f"{'meets' if self.value <= self.upper_bound else 'MISSES'} ≤ {self.upper_bound:g}"
        return ""
