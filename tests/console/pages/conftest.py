import pytest
from aiohttp import web

from sidecar.console.mount import Mount
from tests.support.consoles import BEARER, TOKEN, RecentLog


@pytest.fixture
def log(db_url):
    log = RecentLog(db_url)
    yield log
    log.engine.dispose()


@pytest.fixture
def client_of(aiohttp_client):
    async def connect(url, token=TOKEN, **options):
        app = web.Application()
        Mount(app, url, token)
        return await aiohttp_client(app, **options)

    return connect


class Operator:
    def __init__(self, client):
        self.client = client

    async def sees(self, path, status=200):
        reply = await self.client.get(f"/{path}")
        assert reply.status == status, await reply.text()
        return await reply.text()

    async def does(self, path, status=200, **fields):
        reply = await self.client.post(f"/{path}", data=fields)
        assert reply.status == status, await reply.text()
        return await reply.json()


@pytest.fixture
async def operator(log, client_of):
    return Operator(await client_of(log.url, headers=BEARER))
