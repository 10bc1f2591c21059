"""Registering the MCP server and the skill with a tool. The report has an item for each: `mcp-server` and `skill`."""

from dshd.api import Method
from dshd.api.jobs import JobRequest, Started


class Connect(JobRequest, frozen=True, kw_only=True):
    tool: str
    remove: bool = False


START = Method("connect.start", Connect, Started)
