"""A warning that stands until its cause is gone."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    code: str  # for programs, and the name of doctor's check
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}" if self.fix else self.message
