"""Drives an exported page as a user would, through what it shows. Times are in ms."""

import json
import re
import shutil
from collections import Counter

from profiles import MS

NEXT_FRAME = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def layout_in(html):
    """Return the data that a page's script is given."""
    return json.loads(re.search(r'id="layout">(.*?)</script>', html)[1])


def launch(playwright):
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def expect(locator):
    """Return Playwright's assertions, which wait for the page to catch up."""
    from playwright.sync_api import expect

    return expect(locator)


class Page:
    """Anything that this class lacks is asked of Playwright's page."""

    def __init__(self, tab):
        self.tab = tab

    def __getattr__(self, name):
        return getattr(self.tab, name)

    def open(self, address):
        self.goto("about:blank")
        self.goto(address)
        self.wait_for_selector("body[data-ready]")
        return self

    def settle(self):
        self.evaluate(NEXT_FRAME)

    def press(self, *keys):
        for key in keys:
            self.keyboard.press(key)
        self.settle()

    def choose(self, name, within="body"):
        self.locator(within).get_by_role("button", name=name, exact=True).first.click()
        self.settle()

    def open_tab(self, name):
        self.get_by_role("tab", name=name).click()

    @property
    def view(self):
        self.settle()
        ends = self.eval_on_selector("#range", "(range) => [range.dataset.from, range.dataset.to]")
        return tuple(float(end) / MS for end in ends)

    @property
    def lanes(self):
        return self.locator(".lane > span:first-child").all_inner_texts()

    @property
    def selected(self):
        self.settle()
        return self.inner_text("#details h2").strip()

    @property
    def details(self):
        self.settle()
        terms, values = (self.locator(f"#details {tag}").all_inner_texts() for tag in ("dt", "dd"))
        return dict(zip(terms, values, strict=True))

    @property
    def table(self):
        """The rows of the open table, each as the texts of its cells."""
        self.settle()
        return self.eval_on_selector_all(
            "#tables tbody tr",
            "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent.trim()))",
        )

    def position(self, lane, ms, height=0.5):
        """Return the point on the screen of a time in the lane with this index."""
        (start, end), canvas = self.view, self.locator("#canvas").bounding_box()
        name = self.locator(".lane").nth(lane).bounding_box()
        x = canvas["x"] + canvas["width"] * (ms - start) / (end - start)
        return x, name["y"] + 2 + height * (name["height"] - 7)

    def tooltip_at(self, lane, ms, height=0.5):
        self.mouse.move(*self.position(lane, ms, height))
        self.settle()
        return self.locator("#tooltip div").all_inner_texts()

    def click_at(self, lane, ms):
        self.mouse.click(*self.position(lane, ms))

    def zoom_to(self, start, end):
        """Drag along the axis, and wait until the tables have followed."""
        y = self.locator("#axis").bounding_box()["y"] + 10
        left, right = (self.position(0, ms)[0] for ms in (start, end))
        self.mouse.move(left, y)
        self.mouse.down()
        self.mouse.move(right, y)
        self.mouse.up()
        self.wait_for_selector("#tables:not([aria-busy=true])")

    def pixels(self, lane, start, end=None, heights=(0, 1)):
        """Count the colours in a part of a lane, which is at least a pixel wide and high."""
        corners = (
            self.position(lane, start, heights[0]),
            self.position(lane, end or start, heights[1]),
        )
        found = self.eval_on_selector(
            "#canvas",
            """(canvas, [[left, top], [right, bottom]]) => {
                const {x, y} = canvas.getBoundingClientRect();
                const size = [right - left, bottom - top].map((n) => Math.max(1, n));
                const {data} = canvas.getContext("2d").getImageData(left - x, top - y, ...size);
                const counts = {};
                for (let at = 0; at < data.length; at += 4) {
                    const colour = `rgb(${data.subarray(at, at + 3).join(", ")})`;
                    counts[colour] = (counts[colour] ?? 0) + 1;
                }
                return counts;
            }""",
            corners,
        )
        return Counter(found)

    def colour_of(self, name):
        """Return the colour that the legend gives a name, or the ground of its hatching."""
        swatch = self.locator("#legend").get_by_role("button", name=name, exact=True).locator("i")
        style = "(i) => getComputedStyle(i).backgroundImage + getComputedStyle(i).backgroundColor"
        return re.search(r"rgb\(.*?\)", swatch.first.evaluate(style))[0]

    def is_on_screen(self, selector):
        self.settle()
        box, screen = self.locator(selector).first.bounding_box(), self.viewport_size
        return all(
            box[start] >= 0 and box[start] + box[size] <= screen[size] + 1
            for start, size in (("x", "width"), ("y", "height"))
        )
