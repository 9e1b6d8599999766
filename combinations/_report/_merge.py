"""The command that joins JSON reports into one page."""

import argparse
import pathlib
import sys

from combinations._report import _destination, _page, _record, _shards, _summary


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m combinations", allow_abbrev=False)
    about = "Join JSON reports, such as those of shards, into one HTML page."
    merge = parser.add_subparsers(dest="command", required=True).add_parser(
        "merge", help=about, description=about, allow_abbrev=False
    )
    merge.add_argument("reports", nargs="+", type=pathlib.Path, metavar="REPORT.json")
    merge.add_argument("-o", "--output", required=True, type=pathlib.Path, metavar="PAGE.html")
    given = parser.parse_args()
    if given.output.suffix.lower() != ".html":
        merge.error(f"The output is a page, so it must end in .html, and {given.output} does not.")
    try:
        paths = {path.resolve(): path for path in given.reports}  # A file named twice counts once.
        reports = [_read(path) for path in paths.values()]
        _destination.write_text(_destination.checked(given.output), _page.render(reports))
    except ValueError as error:
        merge.error(str(error))
    print(*_summary.lines(_shards.joined(reports), f" Report: {given.output}"), sep="\n")
    for warning in _shards.missing_shards(reports):
        print(warning, file=sys.stderr)


def _read(path: pathlib.Path) -> _record.Report:
    try:
        return _record.from_json(path.read_bytes())
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be merged. {error}") from None
