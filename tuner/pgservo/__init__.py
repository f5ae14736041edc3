"""Find, prove and apply per-query settings for PostgreSQL.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.
"""

import typing as _typing

from pgservo.errors import Error

__all__ = ["Advice", "Error", "applied", "recommend"]

if _typing.TYPE_CHECKING:
    from pgservo._api import applied, recommend
    from pgservo.records.advice import Advice
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that the command line does not wait for the database driver.
        if name not in __all__:
            raise AttributeError(f"module 'pgservo' has no attribute {name!r}")
        from pgservo import _api

        return getattr(_api, name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
