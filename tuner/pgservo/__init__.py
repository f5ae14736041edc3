"""Find, prove and apply per-query settings for PostgreSQL.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.
"""

from pgservo.errors import Error

__all__ = ["Error"]
