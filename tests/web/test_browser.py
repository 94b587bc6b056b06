"""The status page, in headless Chromium."""

import time
from urllib.parse import urlencode

import pytest
from selenium.webdriver.common.by import By

from logferry import Node
from logferry.store.own import Member

from support.commands import eventually
from support.logs import key_of
from support.web import chromium, emulate, get, heard, hex_of, metrics, write_roster

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "</title></text></a>\"'><script>document.title='run'</script><b id=\"planted\">{{7*7}}"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(started):
    emulate(started, 1200)
    yield started
    complaints = started.get_log("browser")  # such as what the policy refused, or an asset that is missing
    started.get("about:blank")
    assert complaints == []


def texts(browser, selector):
    script = "return Array.from(document.querySelectorAll(arguments[0]), each => each.textContent.trim())"
    return browser.execute_script(script, selector)


def click(browser, selector):
    before = browser.current_url
    browser.find_element(By.CSS_SELECTOR, selector).click()
    eventually(
        lambda: (
            browser.current_url != before
            and browser.execute_script("return document.readyState") == "complete"
        )
    )


def overflows(browser):
    return browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth > page.clientWidth"
    )


def test_it_says_who_is_behind_worst_first(browser, fleet):
    browser.get(f"http://{fleet}/")
    assert texts(browser, "h1") == ["5 of 8 devices need attention"]
    assert "4 entries are known to be missing" in texts(browser, "#verdict p")[0]
    columns = (texts(browser, f"#devices {each}") for each in ("td a", ".badge", ".contact", ".missing"))
    assert list(zip(*columns, strict=True))[:6] == [
        ("Quarry", "forked", "5 h ago", "0"),
        ("Glacier", "stalled", "3 h ago", "0"),
        ("Harbour", "behind", "2 h ago", "4"),
        ("Summit", "never heard", "never", ""),
        ("Weir", "quiet", "3 days ago", "0"),
        ("Pier", "up to date", "3 h ago", "0"),
    ]
    assert texts(browser, "#devices .problem") == ["the peer went silent"]
    assert texts(browser, "#forks li") == ["Quarry: readings is disputed from entry 2 on"]
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert set(loaded) == {f"http://{fleet}/style.css", f"http://{fleet}/icon.svg"}

    click(browser, ".filters .behind")
    click(browser, "#devices td a")
    assert texts(browser, "h1 bdi") == ["Harbour"]
    assert texts(browser, "#logs tbody tr:first-child td") == ["readings", "2 h ago", "4", "5"]


def test_it_is_light_or_dark_and_fits_a_phone(browser, fleet):
    colours = []
    for scheme in ("light", "dark"):
        emulate(browser, 320, scheme)
        browser.get(f"http://{fleet}/")
        assert not overflows(browser)
        colours.append(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    assert colours == ["rgb(244, 245, 247)", "rgb(17, 20, 25)"]


def test_a_live_link_is_drawn(browser, tmp_path, always_fresh):
    with Node(tmp_path / "hub", listen="127.0.0.1:0") as hub, Node(tmp_path / "device") as device:
        hub.follow("readings")
        address = hub.serve_http("127.0.0.1:0")
        browser.get(f"http://{address}/")
        assert texts(browser, "h1") == ["No device has been heard from yet"]
        device.log("readings").extend([{}] * 7)
        device.connect(hub.ticket)
        eventually(lambda: metrics(address)["entries"] == 7)
        browser.refresh()
        assert texts(browser, "h1") == ["Everything known is in"]
        assert texts(browser, "#devices .contact") == ["linked now"]
        assert (
            texts(browser, ".mesh a text") == [device.id[:12]] and len(texts(browser, ".mesh .link-tie")) == 1
        )
        assert sum(int(bar.partition(",")[0]) for bar in texts(browser, ".chart title")) == 7


def test_what_users_and_peers_wrote_stays_text(browser, hub, tmp_path):
    name = f"\x1b[2J\u202e{MARKUP}" + "W" * 900
    with hub._home.writing() as store:
        heard(store, "device", 1, ago=1, named=[MARKUP])
        store.problems.record(key_of("device").public, MARKUP, time.time_ns() // 1000)
        store.own.set_members([Member(hex_of("device"), MARKUP, True, None, True)])
    address = hub.serve_http(
        "127.0.0.1:0", roster=write_roster(tmp_path / "r.csv", [(hex_of("device"), name)])
    )
    emulate(browser, 320)
    for query in ({}, {"q": MARKUP, "state": MARKUP, "page": MARKUP}, {"device": hex_of("device")}):
        browser.get(f"http://{address}/?{urlencode(query)}")
        assert texts(browser, "script, #planted") == [] and not overflows(browser)
        shown = texts(browser, "body")[0]
        assert MARKUP in shown and "\x1b" not in shown and "\u202e" not in shown
        if not query:
            assert len(texts(browser, ".mesh .gossip-tie")) == 1
        if "q" in query:
            assert browser.find_element(By.NAME, "q").get_attribute("value") == MARKUP
    assert texts(browser, "h1 bdi") == ["\\u001b[2J\\u202e" + name[5:]]
    assert any(topic.startswith(MARKUP[:70]) for topic in texts(browser, "#logs .name"))


def test_ten_thousand_logs(browser, hub, tmp_path):
    names, topics = [f"meter {n:04}" for n in range(1000)], ["readings", *(f"t{n}" for n in range(8))]
    with hub._home.writing() as store:
        for name in names:
            heard(store, name, 1 + (name == "meter 0777"), topics=topics, lost=int(name == "meter 0777"))
    roster = write_roster(tmp_path / "fleet.csv", [(hex_of(name), name) for name in names])
    address = hub.serve_http("127.0.0.1:0", roster=roster)
    assert len(get(address).text) < 50_000
    found = metrics(address)
    assert found["logs"] == 10_000 and len(found) < 1600
    assert found["device_missing_entries", hex_of("meter 0777"), "meter 0777"] == 1

    browser.get(f"http://{address}/")
    assert texts(browser, "h1") == ["1 of 1,000 devices needs attention"]
    assert texts(browser, "#devices td a")[0] == "meter 0777"
    browser.find_element(By.NAME, "q").send_keys("METER 09")
    click(browser, "button")
    first = texts(browser, "#devices td a")
    click(browser, "[rel=next]")
    assert texts(browser, ".pager span") == ["26 to 50 of 100"]
    assert first + texts(browser, "#devices td a") == names[900:950]
