"""Read xlsx, xls and ods through calamine, after checking sizes and marking invalid cells."""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from qqcover.errors import InputError
from qqcover.io.area import Area, format_column, parse_column
from qqcover.io.grid import MERGED, ROW_TYPE, UNCOMPUTED, Grid
from qqcover.io.hints import Proposal, ReadError, cite_option
from qqcover.io.limits import validate_size
from qqcover.io.names import find_name_index, format_names, quote_text

XLSX, ODS = "xl/workbook.xml", "content.xml"
SHARED_STRING = re.compile(rb"""t=["']s["'][^<>]{0,99}>\s*<(?:\w+:)?v>(\d+)""")
XLSX_CELL = re.compile(
    rb"""<((?:\w+:)?c) [^<>]{0,99}?\br=["']([A-Z]{1,3})(\d{1,9})[^<>]{0,99}(?<!/)>"""
    rb"(?:[^<]++|<(?!/?\1\b))*+</\1>"
)
# A formula and its stored result, in a cell that is not typed as text.
XLSX_FORMULA = rb"""<c (r="\w+")(?: s="\d+"| t="n"| cm="\d+")*><f\b[^<>]*+(?:>[^<]*+</f)?>%s</c>"""
# A FORMULA record with an empty result and neither calculation flags nor a calculation chain.
XLS_UNCOMPUTED = re.compile(rb"(?s)(\x06\x00.{8})\x03\x00{5}(?=\xff\xff\x00{6})")
XLS_PENDING_ERROR = b"\x02\x00\x2b\x00\x00\x00"  # the result #GETTING_DATA
ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^<>]*+|/)?>")
ODS_CELL = re.compile(
    rb"<table:table-cell(\s[^<>]*?)(?:/>|>((?:[^<]++|<(?!/?table:))*+)</table:table-cell>)"
)
ODS_ERROR = re.compile(rb"<text:p\b[^<>]*>(#[A-Z/0]+[!?]|#N/A|Err:\d+)</text:p>")
MAX_SPARSE_CELL_COUNT, MAX_CELLS_PER_VALUE = 2_000_000, 50
MAX_GAP = 100  # empty rows or columns, beyond which a cell is isolated


def read_workbook(data: bytes, sheet_name: str | None, areas: Sequence[Area]) -> Grid:
    try:
        rows, merged_areas = _load_rows(data, sheet_name, areas)
    except InputError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # corruption can cause a Rust panic, which is no Exception
        raise InputError(
            f"cannot read the workbook: {quote_text(str(error))}. "
            "If it has a password, save it without one."
        ) from None
    is_number = np.fromiter((type(cell) in (int, float) for row in rows for cell in row), bool)
    grid = Grid.from_rows(pa.array([list(map(_format_cell, row)) for row in rows], ROW_TYPE))
    return replace(grid, is_stored_number=is_number, merged_areas=merged_areas)


def _load_rows(data: bytes, name: str | None, areas: Sequence[Area]) -> tuple[list, list[Area]]:
    """Return the rows of sheet `name`, starting at cell A1, and its merged areas."""
    parts = _unzip_parts(data) if data.startswith(b"PK") else {}
    if ODS in parts:
        parts[ODS] = ODS_CELL.sub(_mark_ods_cell, parts[ODS])
    ods_merged_areas = _scan_ods_sheets(parts.get(ODS, b""))
    if not parts:
        data = XLS_UNCOMPUTED.sub(lambda record: record[1] + XLS_PENDING_ERROR, data)
    book = _open_parts(parts) if parts else CalamineWorkbook.from_filelike(io.BytesIO(data))
    name = _select_sheet(book, name, parts)
    if XLSX in parts:
        path = _get_sheet_paths(parts)[name]
        parts[path] = _crop_xlsx_sheet(_mark_xlsx_formulas(parts[path], parts[XLSX]), areas)
        book = _open_parts(parts)
    sheet = book.get_sheet_by_name(name, load_merged_cells=ODS not in parts)
    if sheet.end is None:
        return [], []
    validate_size((sheet.end[0] + 1) * (sheet.end[1] + 1), "cells")
    if not parts:
        _validate_density(sheet.end[0] + 1, sheet.end[1] + 1, len(data) // 6)  # 6 bytes per cell
    rows: list[list] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if ODS in parts:
        merged_areas = ods_merged_areas[book.sheet_names.index(name)]
    else:
        merged_areas = [Area(*first, *last) for first, last in sheet.merged_cell_ranges]
    _fill_merged_cells(rows, merged_areas)
    return rows, merged_areas


def _unzip_parts(data: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {part.filename: part for part in archive.infolist()}
        if XLSX not in members and ODS not in members:
            raise InputError("this is an archive but not an xlsx or ods workbook. Save it as one.")
        validate_size(sum(part.file_size for part in members.values()), "bytes")
        parts = {name: archive.open(part).read(part.file_size) for name, part in members.items()}
    # A shared string is stored once, but calamine copies it for every cell that references it.
    strings = re.split(rb"<(?:\w+:)?si\b", parts.get("xl/sharedStrings.xml", b""))[1:]
    indices = (int(match[1]) for xml in parts.values() for match in SHARED_STRING.finditer(xml))
    validate_size(sum(len(strings[i]) for i in indices if i < len(strings)), "bytes")
    return parts


def _open_parts(parts: dict[str, bytes]) -> CalamineWorkbook:
    """Open a new archive of `parts`, so that calamine receives only validated content."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    buffer.seek(0)
    return CalamineWorkbook.from_filelike(buffer)


def _select_sheet(book: CalamineWorkbook, name: str | None, parts: dict[str, bytes]) -> str:
    """Return the sheet that matches `name`, or else the only visible non-empty sheet."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if name is not None:
        return names[find_name_index("sheet", name, names)]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if XLSX in parts:
        paths = _get_sheet_paths(parts)
        used = [s for s in visible if re.search(rb"<(?:\w+:)?(?:v|is|f)\b", parts[paths[s]])]
    else:
        used = [s for s in visible if book.get_sheet_by_name(s, load_merged_cells=False).end]
    if len(used) > 1:
        problem = f"the workbook has {len(used)} sheets: {format_names(used)}. Choose one with "
        raise ReadError(problem, cite_option("sheet"), ".")
    return (used or visible or names)[0]


def _get_sheet_paths(parts: dict[str, bytes]) -> dict[str, str]:
    links = ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"])
    paths = {link.get("Id"): "xl/" + re.sub("^/?xl/", "", link.get("Target", "")) for link in links}
    sheets = ElementTree.fromstring(parts[XLSX]).iterfind(".//{*}sheet")
    return {s.attrib["name"]: paths[v] for s in sheets for k, v in s.items() if k.endswith("}id")}


def _mark_xlsx_formulas(xml: bytes, workbook_xml: bytes) -> bytes:
    # A writer that cannot compute, such as XlsxWriter, stores 0 and requests a recalculation.
    is_deferred = re.search(rb'fullCalcOnLoad="(1|true)"|calcOnSave="(0|false)"', workbook_xml)
    pattern = XLSX_FORMULA % (b"(?:%s<v ?/>|<v></v>|)" % (b"<v>0</v>|" if is_deferred else b""))
    replacement = rb'<c \1 t="str"><v>%s</v></c>' % UNCOMPUTED.encode()
    return re.sub(pattern, replacement, xml) if b"<f" in xml else xml


def _mark_ods_cell(cell: re.Match[bytes]) -> bytes:
    """Convert an error or an uncomputed formula to text, since calamine reads 0 or nothing."""
    attributes, content = cell.groups(b"")
    error = ODS_ERROR.search(content)
    is_uncomputed = b"table:formula=" in attributes and b"<text:p" not in content
    if not error and (not is_uncomputed or re.search(rb'[:-]value="(?!0?(\.0)?")', attributes)):
        return cell[0]
    counts = b"".join(re.findall(rb'\stable:number-[\w-]+="\d+"', attributes))
    template = b'<table:table-cell%s office:value-type="string" office:string-value="%s"/>'
    return template % (counts, error[1] if error else UNCOMPUTED.encode())


def _is_dense(height: int, width: int, value_count: int) -> bool:
    """Return whether a sheet is safe to load. Calamine allocates its entire bounding box."""
    return height * width <= max(MAX_SPARSE_CELL_COUNT, MAX_CELLS_PER_VALUE * value_count)


def _validate_density(height: int, width: int, value_count: int, *proposals: Proposal) -> None:
    if not _is_dense(height, width, value_count):
        raise ReadError(
            f"the sheet is too large: a few isolated cells extend it to {height:,} rows and "
            f"{width:,} columns. Delete them.",
            proposals=proposals,
        )


def _crop_xlsx_sheet(xml: bytes, areas: Sequence[Area]) -> bytes:
    """Remove the cells outside `areas` from a sparse sheet, and validate the remainder."""

    def locate_cell(cell: re.Match[bytes]) -> tuple[int, int]:
        return int(cell[3]) - 1, parse_column(cell[2].decode())

    def is_selected(row: int, column: int) -> bool:
        return any(a.top <= row <= a.bottom and a.left <= column <= a.right for a in areas)

    height = max(map(int, re.findall(rb"""row r=["'](\d+)""", xml)), default=0)
    letters = set(re.findall(rb""" r=["']([A-Z]{1,3})\d""", xml))
    width = 1 + max((parse_column(name.decode()) for name in letters), default=0)
    if height and _is_dense(height, width, xml.count(b"v>") // 2 + xml.count(b"is>") // 2):
        return xml
    if areas:
        xml = XLSX_CELL.sub(lambda cell: cell[0] if is_selected(*locate_cell(cell)) else b"", xml)
    cells = np.array([*map(locate_cell, XLSX_CELL.finditer(xml))] or [(0, 0)])
    bottom = _find_last_before_gap(cells[:, 0])
    right = _find_last_before_gap(cells[cells[:, 0] <= bottom, 1])
    isolated = [f"{format_column(j)}{i + 1}" for i, j in cells[(cells > [bottom, right]).any(1)]]
    proposal = Proposal(f"without {format_names(isolated)}", areas=[Area(0, 0, bottom, right)])
    height, width = cells.max(axis=0) + 1
    _validate_density(height, width, len(cells), proposal)
    return xml


def _find_last_before_gap(indices: np.ndarray) -> int:
    indices = np.unique(indices)
    return int(indices[np.argmax(np.diff(indices, append=np.inf) > MAX_GAP)])


def _scan_ods_sheets(xml: bytes) -> list[list[Area]]:
    """Validate each sheet's size and return its merged areas. A tag may repeat rows or cells."""
    sheets: list[list[Area]] = []
    sizes: list[tuple[int, int, int]] = []  # the height, width and value count of each sheet
    row = column = row_count = 0
    for tag, attributes in (match.groups(b"") for match in ODS_TAG.finditer(xml)):
        counts = {key: int(n) for key, n in re.findall(rb'number-([\w-]+)="(\d+)"', attributes)}
        if tag == b"table":
            sheets.append([])
            sizes.append((0, 0, 0))
            row = row_count = 0
        elif tag == b"table-row":
            row += row_count
            row_count = counts.get(b"rows-repeated", 1)
            column = 0
        else:
            bottom = row + counts.get(b"rows-spanned", 1) - 1
            right = column + counts.get(b"columns-spanned", 1) - 1
            if (bottom, right) != (row, column):
                sheets[-1].append(Area(row, column, bottom, right))
            column += (column_count := counts.get(b"columns-repeated", 1))
            if b"value-type" in attributes:
                _, width, count = sizes[-1]
                sizes[-1] = row + row_count, max(width, column), count + row_count * column_count
    for height, width, count in sizes:
        validate_size(height * width, "cells")
        _validate_density(height, width, count)
    return sheets


def _fill_merged_cells(rows: list[list], merged_areas: Sequence[Area]) -> None:
    """Copy merged text to every cell that it covers, and mark the rows below a merged number."""
    cell_count = 0
    for top, left, bottom, right in merged_areas:
        if top < len(rows) and left < len(rows[top]):
            is_text = isinstance(rows[top][left], str)
            label = rows[top][left] if is_text else MERGED
            for row in rows[top if is_text else top + 1 : bottom + 1]:
                span = row[left : right + 1]
                row[left : right + 1] = [label if cell == "" else cell for cell in span]
                validate_size(cell_count := cell_count + len(span) + 1, "cells")


def _format_cell(cell: object) -> str:
    """Return the text of `cell`. Dates and times are in ISO format."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, CellError):
        return UNCOMPUTED if "DATA" in cell.value else cell.value
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
