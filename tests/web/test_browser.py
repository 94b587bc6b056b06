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
BROKEN_WORDS = r"""
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/\b[A-Za-z]{2,20}\b/g)) {
  const range = new Range();
  range.setStart(walker.currentNode, word.index);
  range.setEnd(walker.currentNode, word.index + word[0].length);
  if (range.getClientRects().length > 1) broken.push(word[0]);
}
return broken"""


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
    assert texts(browser, "h1") == ["7 of 10 devices need attention"]
    assert "4 entries are known to be missing" in texts(browser, "#verdict p")[0]
    columns = (texts(browser, f"#devices {each}") for each in ("td a", ".badge", ".contact", ".missing"))
    assert list(zip(*columns, strict=True))[:8] == [
        ("Quarry", "forked", "5 h ago", "0"),
        ("Ford", "refused", "never", ""),
        ("Glacier", "stalled", "3 h ago", "0"),
        ("Harbour", "behind", "2 h ago", "4"),
        ("Summit", "never heard", "never", ""),
        ("Weir", "quiet", "3 days ago", "0"),
        ("Mill", "unaccounted", "60 min ago", "0"),
        ("Pier", "up to date", "3 h ago", "0"),
    ]
    lines = list(zip(texts(browser, ".why .cause"), texts(browser, ".why .step"), strict=True))
    expected = [
        ("two histories of readings from entry 2 on", "give one a new key"),
        ("does not allow its key", "logferry allow --roster"),
        ("the peer went silent", "its next sync"),
        ("4 entries have yet to come, first of all in readings", "logferry sync"),
        ("nothing of it has come", "logferry id"),
        ("last heard 3 days ago", "Check its power"),
        ("A clock is wrong", "Set the clock"),
    ]
    for line, parts in zip(lines, expected, strict=True):
        assert parts[0] in line[0] and parts[1] in line[1]
    assert texts(browser, "#forks li") == ["Quarry: readings is disputed from entry 2 on"]
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert set(loaded) == {f"http://{fleet}/{name}" for name in ("style.css", "icon.svg", "refresh.js")}

    click(browser, ".filters .behind")
    click(browser, "#devices td a")
    assert texts(browser, "h1 bdi") == ["Harbour"]
    assert texts(browser, "#logs tbody tr:first-child td") == ["readings", "2 h ago", "4", "5", "5", "0"]


def test_it_is_light_or_dark_and_fits_a_phone(browser, fleet):
    colours = []
    for scheme in ("light", "dark"):
        emulate(browser, 320, scheme)
        browser.get(f"http://{fleet}/")
        assert not overflows(browser)
        colours.append(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    assert colours == ["rgb(244, 245, 247)", "rgb(17, 20, 25)"]


def test_a_phone_shows_whole_names_and_words_and_chips_that_a_finger_can_hit(browser, hub, tmp_path):
    names = [f"Northumberland reservoir, {side}" for side in ("east", "west")]
    with hub._home.writing() as store:
        for name in names:
            heard(store, name, 2, lost=1)
        store.problems.record(key_of(names[0]).public, "no room under `author_quota`", time.time_ns() // 1000)
    address = hub.serve_http(
        "127.0.0.1:0", roster=write_roster(tmp_path / "r.csv", [(hex_of(name), name) for name in names])
    )
    emulate(browser, 320)
    for query in (f"?device={hex_of(names[0])}", ""):
        browser.get(f"http://{address}/{query}")
        assert not overflows(browser) and browser.execute_script(BROKEN_WORDS) == []
        assert "`" not in texts(browser, "body")[0] and "author_quota" in texts(browser, "code")
    assert [each.text for each in browser.find_elements(By.CSS_SELECTOR, ".mesh a")] == names
    targets = browser.find_elements(By.CSS_SELECTOR, ".filters a, button, input")
    assert min(each.size["height"] for each in targets) >= 40


def test_every_view_stays_fresh_and_keeps_a_half_typed_search(browser, fleet, hub, always_fresh):
    def is_fresh_after(action, selector="#devices .records"):
        before = texts(browser, selector)
        with hub._home.writing() as store:
            heard(store, "Pier", 1)
        action()
        return eventually(lambda: texts(browser, selector) not in ([], before), 20)

    def tick():
        browser.execute_script("timers.forEach(each => each())")

    def press(selector):
        return lambda: browser.find_element(By.CSS_SELECTOR, selector).click()

    source = "timers = []; setInterval = each => timers.push(each)"
    clock = browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": source})
    try:
        browser.get(f"http://{fleet}/")
        click(browser, ".filters .ok")
        browser.find_element(By.NAME, "q").send_keys("pi")
        assert is_fresh_after(tick) and texts(browser, "#devices td a") == ["Pier"]
        browser.switch_to.active_element.send_keys("er")
        click(browser, "button")
        assert "q=pier" in browser.current_url
        assert is_fresh_after(tick) and is_fresh_after(press("button"))
        assert is_fresh_after(press(".filters [aria-current]"))
        click(browser, "#devices td a")
        assert is_fresh_after(tick, "#logs td")
    finally:
        browser.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", clock)

    assert not browser.find_element(By.ID, "stale").is_displayed()
    hub.close()
    tick()
    eventually(browser.find_element(By.ID, "stale").is_displayed)
    assert all("ERR_CONNECTION_REFUSED" in each["message"] for each in browser.get_log("browser"))


def test_a_search_puts_names_first_and_leads_to_its_match(browser, hub, tmp_path):
    names = ["Reading", "Rocky Point", "Z\u00fcrich", "Gene\u0300ve"]
    with hub._home.writing() as store:
        for name in names:
            heard(store, name, 2, lost=int(name == "Reading"))
    address = hub.serve_http(
        "127.0.0.1:0", roster=write_roster(tmp_path / "r.csv", [(hex_of(name), name) for name in names])
    )

    def found(**query):
        browser.get(f"http://{address}/?{urlencode(query)}")
        return texts(browser, "#devices td a")

    assert found(q="point") == ["Rocky Point"]
    assert found(q="Zu\u0308rich") == found(q="zurich") == [names[2]] and found(q="Gen\u00e8ve") == [names[3]]
    assert found(q="reading") == ["Reading"]
    click(browser, "#hint a")
    assert len(texts(browser, "#devices td a")) == 4

    assert found(q="rocky", state="behind") == []
    click(browser, "#elsewhere a")
    assert texts(browser, "#devices td a") == ["Rocky Point"]
    assert found(state="behind") == ["Reading"]
    browser.find_element(By.NAME, "q").send_keys("rocky")
    click(browser, "button")
    assert texts(browser, "#devices td a") == ["Rocky Point"]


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
        assert texts(browser, ".mesh .link-tie a") == [device.id[:12]]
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
        assert texts(browser, "script:not([src]), #planted") == [] and not overflows(browser)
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
    assert found["logs"] == 10_000 and len(found) < 2600
    assert found["device_missing_entries", hex_of("meter 0777"), "meter 0777"] == len(topics)

    browser.get(f"http://{address}/")
    assert texts(browser, "h1") == ["1 of 1,000 devices needs attention"]
    assert texts(browser, "#devices td a")[0] == "meter 0777"
    browser.find_element(By.NAME, "q").send_keys("METER 09")
    click(browser, "button")
    first = texts(browser, "#devices td a")
    click(browser, "[rel=next]")
    assert texts(browser, ".pager span") == ["26 to 50 of 100"]
    assert first + texts(browser, "#devices td a") == names[900:950]
