"""Parsing numbers as spreadsheets display them: with decimal commas, thousands marks and units."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Column, convert_to_text, find_words, match_cells, sample_cells, try_cast

TRUE_WORDS = ("true", "yes", "t", "y")
FALSE_WORDS = ("false", "no", "f", "n")
#: A number whose one mark may separate thousands or decimals, such as 1,234.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_OTHER_MARK = {".": ",", ",": "."}
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN = rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"
#: A currency symbol on either side, or the spaces and apostrophes that separate thousands.
_CURRENCY = r"^([-+]?)[$€£¥₹]\s?|[\s\x{a0}]?[$€£¥₹]$"
_SPACED = r"[-+]?\d{1,3}(?:[ '’\x{a0}\x{202f}]\d{3})+(?:[.,]\d+)?%?"
_PERCENT = r"[\s\x{a0}]?%$"


def parse_numbers(text: Column, file_mark: str | None) -> np.ndarray:
    """Parse strings as float64, with NaN for each cell that is not an unambiguous number.

    `file_mark` is the decimal mark of the whole file, or None if that is unknown.

    Examples:
        >>> parse_numbers(pa.chunked_array([["$1,234.50", "12%", "x"]]), ".").tolist()
        [1234.5, 0.12, nan]
    """
    has_other_mark = file_mark != "." and pc.any(pc.match_substring(text, ".")).as_py()
    if not has_other_mark:
        pointed = pc.replace_substring(text, ",", ".") if file_mark == "," else text
        if (numbers := try_cast(pointed, pa.float64())) is not None:
            return numbers.to_numpy()

    text = convert_to_text(text)
    is_plain = match_cells(text, _PLAIN)
    if (
        not has_other_mark
        and not pc.any(pc.match_substring_regex(text.filter(~is_plain), r"\d")).as_py()
    ):
        return _cast_cells(text, is_plain) if is_plain.any() else _parse_booleans(text)
    is_percent = pc.ends_with(text, "%").to_numpy(False)
    text = _normalise_marks(_remove_symbols(text), file_mark)
    values = _cast_cells(text, match_cells(text, _PLAIN))
    return np.where(is_percent, values / 100, values)


def has_decimal_mark(text: Column, mark: str) -> bool:
    """Whether a cell such as 0,5 or 1.234,5 proves that `mark` is a decimal mark."""
    pattern = rf"[-+]?(?:\d*|\d{{1,3}}(?:[{_OTHER_MARK[mark]}]\d{{3}})+)[{mark}]\d+{_EXPONENT}"
    return bool((match_cells(text, pattern) & ~match_cells(text, AMBIGUOUS)).any())


def infer_decimal_mark(columns: list[Column], delimiter: str) -> str | None:
    """Infer a file's decimal mark from a sample of its cells. None means that it is unknown."""
    chunks = [chunk for column in columns for chunk in sample_cells(column).chunks]
    text = convert_to_text(pa.chunked_array(chunks, pa.string()))
    if has_decimal_mark(text, "."):
        return "."
    if has_decimal_mark(text, ","):
        return ","
    return None if delimiter == ";" else "."


def is_number_like(text: Column) -> np.ndarray:
    """Return a mask of the cells that consist of digits and marks, even if they are ambiguous."""
    return match_cells(_remove_symbols(text), rf"[-+]?[\d.,]*\d[.,]?{_EXPONENT}")


def _cast_cells(text: Column, mask: np.ndarray) -> np.ndarray:
    return pc.if_else(mask, text, None).cast(pa.float64()).to_numpy()


def _parse_booleans(text: Column) -> np.ndarray:
    return np.select([find_words(text, TRUE_WORDS), find_words(text, FALSE_WORDS)], [1, 0], np.nan)


def _remove_symbols(text: Column) -> Column:
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, _CURRENCY, r"\1")
    text = pc.replace_substring_regex(text, _PERCENT, "")
    joined = pc.replace_substring_regex(text, r"[^-+\d.,]", "")
    return pc.if_else(match_cells(text, _SPACED), joined, text)


def _normalise_marks(text: Column, file_mark: str | None) -> Column:
    """Remove thousands marks, write decimal points, and set ambiguous cells to null."""
    proven = [mark for mark in ",." if has_decimal_mark(text, mark)]
    mark = proven[0] if proven else file_mark
    is_ambiguous = match_cells(text, AMBIGUOUS)
    if mark is not None:
        other = _OTHER_MARK[mark]
        is_grouped = match_cells(text, rf"[-+]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
        # 1,234 means thousands beside 1,234.5 or, in a column of integers, beside 950.
        is_integer_column = not proven and match_cells(text, r"[-+]?[1-9]\d{1,2}").any()
        is_ambiguous &= is_grouped
        if len(proven) < 2 and (is_integer_column or (is_grouped & ~is_ambiguous).any()):
            text = pc.if_else(is_grouped, pc.replace_substring(text, other, ""), text)
            is_ambiguous[:] = False
    return pc.if_else(is_ambiguous, None, pc.replace_substring(text, ",", "."))
