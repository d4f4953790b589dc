import aiohttp
import pytest

from tests.support.proxies import BOTH, Recorder, Tool, proxy_for


@pytest.fixture
async def tool():
    async with Tool().serving() as serving:
        yield serving


@pytest.fixture
def gate():
    return Recorder(BOTH)


@pytest.fixture(params=["shadow", "enforce"])
def either(request, gate):
    gate.enforcing = BOTH if request.param == "enforce" else ()


@pytest.fixture
async def url(gate, tool):
    async with proxy_for(gate, tool.url) as address:
        yield address


@pytest.fixture
async def agent(url):
    async with aiohttp.ClientSession(url, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield session
