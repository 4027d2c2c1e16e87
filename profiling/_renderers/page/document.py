"""Writes the page: the report as plain tables, and the data from which its script draws."""

import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from string import Template

from stardial.profiling._analysis.probes.time_series import time_series
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report.build import ranked_findings, report_of
from stardial.profiling._base.text import printable
from stardial.profiling._renderers.page import findings, gpu_lanes, host_lanes, task_lanes
from stardial.profiling._renderers.page.page import Page
from stardial.profiling._renderers.sections import report as sections
from stardial.profiling._renderers.sections.layout import Section
from stardial.profiling._renderers.sections.overview import basis_of_costs

_USUAL_COLUMN_COUNT = 30


def estimate_pieces(profile: ProfileAnalysis) -> int:
    return _USUAL_COLUMN_COUNT


def render(profile: ProfileAnalysis) -> Iterator[str]:
    return _render(_program(profile), {"": profile}, [])


def render_comparison(
    before: ProfileAnalysis, after: ProfileAnalysis, changes: Sequence[Section]
) -> Iterator[str]:
    """Yield a page with both profiles on one time axis, each from its own start."""
    programs = " and ".join(dict.fromkeys(filter(None, map(_program, (before, after)))))
    return _render(f"{programs}, before and after", {"Before": before, "After": after}, changes)


def embedded(profile: ProfileAnalysis) -> str:
    """Return the page in a frame for a notebook, so that their styles and scripts stay apart."""
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    document = escape("".join(render(profile)))
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{document}"></iframe>'


def _render(
    title: str, profiles: Mapping[str, ProfileAnalysis], changes: Sequence[Section]
) -> Iterator[str]:
    page, sides = Page(all(each.shows_source for each in profiles.values())), []
    found: list[dict[str, object]] = []
    articles = [_article_html("changes", changes)] if changes else []
    for name, profile in profiles.items():
        ranked = ranked_findings(profile)
        report = report_of(profile, ranked)
        its_sections = sections.of_report(report)
        page.begin_side(name, profile.contents.start)
        _add_lanes(page, profile.detail)
        found += findings.describe(page, ranked)
        articles.append(_article_html(f"report-{page.side}", its_sections))
        whole, whole_name = basis_of_costs(report)
        sides.append(
            {
                "name": name,
                "overview": [*map(printable, its_sections[0].lines)],
                "from": profile.detail.contents.start - page.origin,
                "to": profile.contents.end - page.origin,
                "whole": whole,
                "wholeName": whole_name,
            }
        )
    layout = {"title": printable(title), "sides": sides, "findings": found, **page.layout()}
    head, tail = _asset("page.html").split("$columns")
    yield Template(head).substitute(
        title=escape(printable(title)),
        style=_asset("page.css"),
        articles="".join(articles),
        # With "<" escaped, no name can end the <script>.
        layout=json.dumps(layout, separators=(",", ":")).replace("<", "\\u003c"),
    )
    for name, table in page.tables.items():
        yield from table.take_html(name)
    yield Template(tail).substitute(script=_asset("page.js"))


def _add_lanes(page: Page, profile: ProfileAnalysis) -> None:
    task_lanes.add_runs(page, profile.runs)
    for activity, work in zip(profile.activities, profile.work, strict=True):
        process = activity.process
        page.code.add_files(process.source_files, page.side)
        stacks = page.code.add_stacks(process.stacks, page.side)
        gpus = [gpu for gpu in profile.gpus if gpu.timeline.activity is activity]
        gpu_lanes.add_activity(page, activity, gpus, stacks)
        host_lanes.add_threads(page, work, stacks)
        host_lanes.add_regions(page, process, activity.runs)
        for pool in process.pools:
            task_lanes.add_pool(page, pool)
        for series in host_lanes.memory_series(process):
            host_lanes.add_series(page, series, process.offset)
    for run in profile.contents.runs:
        for series in time_series(run):
            host_lanes.add_series(page, series, run.offset)


def _program(profile: ProfileAnalysis) -> str:
    contents = profile.contents
    machines = [*(run.machine for run in contents.runs), *(p.machine for p in contents.processes)]
    return str(machines[0]["program"]) if machines else ""


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _article_html(name: str, its_sections: Sequence[Section]) -> str:
    return f'<article id="{name}">{"".join(map(_section_html, its_sections))}</article>\n'


def _section_html(section: Section) -> str:
    def row(tag: str, texts: Sequence[str]) -> str:
        styles = ["" if n in section.prose else ' class="figure"' for n in range(len(texts))]
        if section.code is not None:
            styles[section.code] = ' class="code"'
        cells = (
            f"<{tag}{style}>{escape(printable(text))}</{tag}>"
            for style, text in zip(styles, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    html = f"<h2>{escape(printable(section.title))}</h2>"
    html += "".join(f"<p>{escape(printable(line))}</p>" for line in section.lines)
    if section.rows:
        body = "\n".join(row("td", texts) for texts in section.rows)
        html += f"<table><thead>{row('th', section.header)}</thead><tbody>{body}</tbody></table>"
    return f"<section{'' if section.code is None else ' class=source'}>{html}</section>\n"
