"""The `[sync]` table."""

import msgspec


class SyncSettings(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    enabled: bool = True
