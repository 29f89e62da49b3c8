import aiohttp
import pytest

from gpuquota._api.errors import UserError
from gpuquota._sandbox.fleet import plugin_node
from gpuquota._web.history import History
from gpuquota._web.server import Page
from tests.builders import budget, cpu_pod, mixed_fleet, pod, quota
from tests.cluster.harness import eventually
from tests.looking import look
from tests.world import World


def show(page, world):
    page.show(look(world))


async def test_the_page_follows_changes_and_says_when_it_cannot(tab, served):
    page, url = served
    world = World(*mixed_fleet(), quota(2), pod("a"))
    show(page, world)
    await tab.open(url)
    assert "1 / 2" in (await tab.texts("#quotas .card"))[0]
    assert await tab.texts("#queue .empty") == ["No pod waits."]

    world.advance(600)
    world.add(pod("b"), pod("c"))
    world.bind("b", "h100")
    show(page, world)
    world.advance(600)
    show(page, world)
    page.show_problem("Out of date")
    [row] = await eventually(lambda: tab.texts("#queue .row"))
    assert "team/c" in row
    assert "has 2 of gpuCount 2 in use" in row
    assert await tab.value("document.querySelector('#quotas .line').getAttribute('d')") == "M0 20H0V20H50V0H100"
    assert "Held by team (1)" in (await tab.texts("#devices .card"))[1]
    assert (await tab.text("#notice")).startswith("Out of date. These figures are from ")
    assert tab.errors == []


async def test_held_resizes_and_budgets_are_shown(tab, served):
    page, url = served
    spending = budget(50, period="Total", gpuRates=[{"usdPerHour": 2}])
    world = World(*mixed_fleet(), spending, quota(1, hard={"cpu": 4}, costBudgetRef="budget"), cpu_pod("a", 2, gpus=1))
    world.bind("a", "l4")
    world.ask_resize("a", 6)
    show(page, world)
    await tab.open(url)
    assert "main requests.cpu 2 to 6" in (await tab.texts("#resizes .row"))[0]
    [card] = await tab.texts("#budgets .card")
    assert "$2.00 an hour" in card
    assert "runs out on" in card


async def test_names_and_messages_stay_text(tab, served):
    page, url = served
    markup = "<img src=x onerror=alert(1)>"
    gated = pod(markup, schedulingGates=[{"name": markup}])
    show(
        page,
        World(
            plugin_node("n", ("<b>card</b>", 1), 1), quota(1, markup, models=[{"model": markup, "gpuCount": 1}]), gated
        ),
    )
    await tab.open(url)
    [text] = await tab.texts("main")
    assert text.count(markup) == 5
    assert "<b>card</b>" in text
    assert await tab.texts("main img, main b") == []
    for section, name in (("#queue", f"team/{markup}"), ("#quotas", f"team/{markup}"), ("#devices", "<b>card</b>")):
        await tab.open(url)
        await tab.follow(section, name)
        assert name in await tab.text(".title")
        assert await tab.texts("main img, main b") == []


async def test_a_thousand_quotas_on_a_phone_in_the_dark(tab, served):
    page, url = served
    long_name = "x" * 200
    quotas = [quota(0, f"q{index:03}", f"ns{index}") for index in range(999)]
    show(page, World(*quotas, quota(0, long_name, "zz"), pod(long_name, ns="zz")))
    await tab.open(url, width=360, height=700)
    names = await tab.texts("#quotas h3")
    assert (len(names), names[0]) == (24, f"zz/{long_name}")
    assert await tab.value("document.documentElement.scrollWidth") <= 360

    await tab.value("document.querySelector('#quotas button').click()")
    assert len(await tab.texts("#quotas h3")) == 72
    await tab.value("document.getElementById('filter').focus()")
    await tab.call("Input.insertText", text="Q998")
    await eventually(lambda: tab.texts("#quotas h3"), ["ns998/q998"])

    brightness = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert await tab.value(brightness) > 200
    await tab.prefer("dark")
    assert await tab.value(brightness) < 50
    assert tab.errors == []


@pytest.mark.parametrize(
    ("method", "path", "host", "code"),
    [
        ("GET", "data.json", "localhost:9000", 200),
        ("GET", "data.json", "localhost.example.com", 403),
        ("GET", "", "example.com", 403),
        ("GET", "detail.json?kind=pod&name=a/b", "example.com", 403),
        ("GET", "detail.json?kind=quota&name=%00", "localhost", 200),
        ("POST", "data.json", "localhost", 405),
        ("GET", "..%2f_server.py", "localhost", 404),
    ],
)
async def test_it_only_reads_and_only_under_its_own_name(served, method, path, host, code):
    async with aiohttp.request(method, served[1] + path, headers={"Host": host}) as response:
        assert response.status == code


async def test_a_port_in_use_is_one_line(served):
    with pytest.raises(UserError, match="choose another with --port"):
        await Page(None).start(int(served[1].rstrip("/").rpartition(":")[2]))


def test_history_stays_small_and_keeps_its_peaks():
    history = History()
    for second in range(0, 7200, 2):
        history.record(
            second, {"busy": 99 if second == 5000 else second % 3, "idle": 1} | ({"gone": 1} if second < 9 else {})
        )
    assert history.points["idle"] == [(0, 1)]
    assert "gone" not in history.points
    assert len(history.points["busy"]) <= 120
    assert max(value for _, value in history.points["busy"]) == 99
    assert history.points["busy"][1][0] >= 3598
