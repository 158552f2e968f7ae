"""Times that are written as numbers."""

EPOCHS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # nanoseconds in each unit
EXCEL_1970 = 25_569  # a spreadsheet counts local days from 1900
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def time_format_of(number: float) -> str | None:
    """A key of EPOCHS, "excel" or strptime codes: the one by which the number is a time of our age, if there is one."""
    for unit, size in EPOCHS.items():
        if 6e17 < number * size < 4.1e18:  # 1989 to 2099
            return unit
    for digits, codes in _DIGITS.items():
        if 1990 <= number / 10 ** (digits - 4) < 2100:
            return codes
    return "excel" if 32_874 < number < 55_000 else None  # 1990 to 2050
