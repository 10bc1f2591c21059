"""Which of the scans for credentials can find anything in a text. Most texts need none.

Rust's regex engine looks for the words of all scans in one pass, several times as fast as `re` runs them. It has no
look-behinds, so it only rules scans out. pydantic-core carries that engine, and runs on every system and processor.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache

_WORTH_LOADING = 2 << 20  # Characters. It takes 12 ms and 5 MiB, which little text does not repay.


class Prefilter:
    def __init__(self, patterns: Mapping[str, str], common: Collection[str]) -> None:
        """For each scan, a pattern in Rust's syntax that occurs in every text in which the scan finds something.

        Much code has the words of the `common` scans. The others then share one more pass.
        """
        self.is_allowed = False
        self._patterns, self._common, self._characters_seen = patterns, common, 0
        self._any = "|".join(patterns.values())
        self._any_rare = "|".join(pattern for scan, pattern in patterns.items() if scan not in common)

    def scans_for(self, text: str) -> Collection[str]:
        if not self.is_allowed or self._characters_seen < _WORTH_LOADING:
            self._characters_seen += len(text)
            return self._patterns
        if not _test_for(self._any)(text):
            return () if _test_for("")(text) else self._patterns  # With a lone surrogate, a text fails every test.
        candidates = self._patterns if _test_for(self._any_rare)(text) else self._common
        return [scan for scan in candidates if _test_for(self._patterns[scan])(text)]


@cache
def _test_for(pattern: str) -> Callable[[str], bool]:
    from pydantic_core import SchemaValidator, core_schema

    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
