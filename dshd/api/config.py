"""config.toml, for clients that do not edit the file themselves."""

from dshd.api import Method, Params, Record


class Update(Params, frozen=True):
    values: dict[str, str | int | bool]  # By dotted key, such as `sync.peerHost`. All are set, or none.


UPDATE = Method("config.update", Update, Record)
