"""The panel's server, called as its page calls it."""

from contextlib import asynccontextmanager

import aiohttp


class Visitor:
    """What the page does, step by step."""

    def __init__(self, client, url):
        self.client, self.origin, self.ticket = client, url.partition("/#")[0], url.partition("?ticket=")[2]

    async def redeem(self, **headers):
        headers = {"Origin": self.origin, "X-Ticket": self.ticket, **headers}
        async with self.client.post(f"{self.origin}/session", headers=headers) as response:
            return (await response.json())["token"] if response.ok else response.status

    def socket(self, token, origin=None):
        return self.client.ws_connect(
            f"{self.origin}/socket", protocols=[token], origin=origin or self.origin, max_msg_size=0
        )


@asynccontextmanager
async def visiting(url):
    async with aiohttp.ClientSession() as client:
        yield Visitor(client, url)


async def call(socket, method, **params):
    await socket.send_json({"id": 1, "method": method, "params": params})
    while "id" not in (answer := await socket.receive_json()):
        pass
    return answer["result"] if "result" in answer else answer["error"]["data"]["code"]


def link(home, **options):
    return home.json("panel", "--no-open", **options)["url"]
