"""Keeps each section's figures from run to run, and lays them out as tables."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import sizing
from measure import Usage

Table = Sequence[Sequence[str]]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    least: float | None = None
    most: float | None = None

    def spelt(self, value: float) -> str:
        return number(value) + (self.unit if self.unit in ("×", "%") else f" {self.unit}".rstrip())

    def cells(self) -> list[str]:
        """The name and the value; then the target and the verdict, if there is a target."""
        if self.least is not None:
            target, met = f"at least {self.spelt(self.least)}", self.value >= self.least
        elif self.most is not None:
            target, met = f"at most {self.spelt(self.most)}", self.value <= self.most
        else:
            return [self.name, self.spelt(self.value)]
        return [self.name, self.spelt(self.value), target, "met" if met else "MISSED"]


@dataclass
class Section:
    """What one run of a section found. It prints each finding as it comes."""

    build: str
    load: float = field(default_factory=lambda: os.getloadavg()[0])
    error: str | None = None
    figures: list[Figure] = field(default_factory=list)
    timings: list[list[str]] = field(default_factory=list)

    def timing(self, name: str, usage: Usage, decisions: int | None = None) -> None:
        rate = f"{decisions / usage.wall:,.0f}" if decisions else ""
        self.timings.append([name, f"{number(usage.wall)} s", f"{number(usage.cpu)} s", f"{usage.peak_mib:.0f}", rate])
        print("  {:<52}{:>10}{:>10} CPU{:>6} MiB{:>12}".format(*self.timings[-1]) + (" /s" if rate else ""), flush=True)

    def figure(
        self, name: str, value: float, unit: str = "×", least: float | None = None, most: float | None = None
    ) -> None:
        self.figures.append(Figure(name, value, unit, least, most))
        name, *rest = self.figures[-1].cells()
        print(f"    {name}: {', '.join(rest)}", flush=True)


class Report:
    """The latest run of every section, for one count of decisions."""

    def __init__(self, folder: Path, count: int) -> None:
        self.path, self.count = folder / "figures.json", count
        saved = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.sections = {
            name: Section(**(found | {"figures": [Figure(**figure) for figure in found["figures"]]}))
            for name, found in saved.items()
        }

    def save(self, name: str, section: Section) -> None:
        self.sections[name] = section
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps({name: asdict(found) for name, found in self.sections.items()}, indent=1))
        partial.replace(self.path)

    def tables(self, order: Sequence[str]) -> dict[str, Table]:
        """A section that failed shows no figure, since its answers were not confirmed."""
        targets = [["Section", "Figure", "Measured", "Target", "Verdict"]]
        others = [["Section", "Figure", "Measured"]]
        timings = [["Section", "Work", "Wall", "CPU", "Peak MiB", "Decisions a second"]]
        values = {}
        for name in order:
            section = self.sections.get(name)
            if section is None or section.error:
                targets.append([name, "", "", "", "FAILED" if section else "not run"])
                continue
            timings += [[name, *cells] for cells in section.timings]
            for figure in section.figures:
                (targets if len(figure.cells()) > 2 else others).append([name, *figure.cells()])
                values[figure.name] = figure.value
        return {
            "Times": timings,
            "Other figures": others,
            "Sizing, calculated and not measured": sizing.table(values),
            "Targets": targets,
        }

    def publish(self, order: Sequence[str], build: str) -> None:
        """Prints the tables, but for the times, and writes them all as Markdown."""
        tables = self.tables(order)
        for title in list(tables)[1:]:
            print(f"\n{title}\n{plain(tables[title])}")
        loads = [section.load for section in self.sections.values()] or [0.0]
        busy = f"at a load average of {min(loads):.1f} to {max(loads):.1f} as the sections began"
        page = [f"{self.count:,} decisions on {hardware()}, {busy}."]
        if stale := [name for name, section in self.sections.items() if section.build != build]:
            page.append(f"Measured with another build of the binary: {', '.join(stale)}.")
            print(f"\n{page[-1]}")
        page += [f"### {title}\n\n{markdown(table)}" for title, table in reversed(tables.items())]
        self.path.with_suffix(".md").write_text("\n\n".join(page) + "\n")
        print(f"\nAs Markdown: {self.path.with_suffix('.md')}")


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine} with {memory:.0f} GiB"


def plain(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def markdown(table: Table) -> str:
    head, *rows = (f"| {' | '.join(row)} |".replace("MISSED", "**missed**") for row in table)
    return "\n".join([head, "|---" * len(table[0]) + "|", *rows])
