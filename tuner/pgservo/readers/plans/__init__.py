"""Plans. Every form is first turned into what FORMAT JSON would give, and read from that."""

from pgservo.readers.plans.document import plan_from_explain

__all__ = ["plan_from_explain"]
