"""What a payload says of a value's quality, by the role of the key that says it."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from plantwatch.connectors.mqtt.payloads import gateways
from plantwatch.connectors.mqtt.payloads.gateways import QUALITIES, Role, known, plain
from plantwatch.values.config_lines import printable, quote
from plantwatch.values.quality import OwnCodes, QualityCodes, Status, code_status, own_status, read_code, word_status

Codes = QualityCodes | OwnCodes | None
_CODE_PARTS = "code", "symbol", "name", "value", "text"  # of a quality that is an object


class Finding(NamedTuple):
    """The worst of several is their `max`."""

    status: int
    why: str = ""
    unclear: bool = False  # we could not tell what it means, and `why` has the setting that settles it


GOOD = Finding(Status.GOOD)
Judge = Callable[[Any], Finding]


@lru_cache(maxsize=1024)
def judge_of(key: str, role: Role, codes: Codes) -> Judge:
    """A key says the same few things again and again, so each is worked out once."""
    is_table = known(key).plain in ("errors", "qualities")  # by field, which `own_stamps` reads

    @lru_cache(maxsize=64, typed=True)
    def judge_simple(said: Any) -> Finding:
        status = _status(said, role, codes)
        if status is None:
            return _unclear(key, role, said)
        return Finding(status, printable(f"the payload says {quote(key)}: {_shown(said)}")) if status else GOOD

    def judge(said: Any) -> Finding:
        kind = type(said)
        if kind is str:
            return judge_simple(said[:100])
        if kind is not dict and kind is not list:
            return judge_simple(said)
        if not said or (kind is dict and is_table):
            return GOOD
        return judge_object(said) if kind is dict else judge_simple(_shown(said))

    def judge_object(said: dict[str, Any]) -> Finding:
        """Such as OPC UA's `{"Code": 0, "Symbol": "Good"}`. One that we cannot read may be about other fields."""
        findings = []
        for inner, each in said.items():
            name, own_role = known(inner)
            if isinstance(each, dict | list):
                continue
            if name in _CODE_PARTS:
                findings.append(judge(each))
            elif own_role in QUALITIES:
                findings.append(judge_of(inner[:200], own_role, codes if own_role is role else None)(each))
        if findings:  # a word settles what a code beside it leaves open
            return max([each for each in findings if not each.unclear] or findings)
        if role in (Role.STATUS, Role.STATE, Role.REPLY):
            return GOOD
        is_by_field = not any(isinstance(each, dict) or judge(each).unclear for each in said.values())
        if role is Role.QUALITY and is_by_field and not isinstance(codes, OwnCodes):
            return GOOD
        return judge_simple(_shown(said))

    return judge


def _status(said: Any, role: Role, codes: Codes) -> Status | None:
    """None if we cannot tell."""
    if said is None:
        return Status.GOOD
    if isinstance(codes, OwnCodes):
        return own_status(said, codes)
    text = str(said)
    flag = {"true": True, "yes": True, "false": False, "no": False}.get(text.strip().lower())
    code = read_code(text) if flag is None else int(flag)
    if role is Role.REPLY:
        return Status.BAD if code is not None and 400 <= code < 600 else Status.GOOD
    if role is Role.STATE:
        return Status.GOOD if len(text) < 2 else _of_word(text, role) or Status.GOOD  # "B" may be a state
    if role in (Role.BAD_IF, Role.UNCERTAIN_IF, Role.ERROR):
        if code == 0 or text.lower() in ("", "off") or _of_word(text, role) is Status.GOOD:
            return Status.GOOD
        is_count = role is not Role.ERROR and code not in (None, 1)  # such as of bad parts
        if is_count or (type(said) is float and code is None):  # such as a controller's error
            return None
        return Status.UNCERTAIN if role is Role.UNCERTAIN_IF else Status.BAD
    if flag is not None or (role is Role.GOOD_IF and code in (0, 1)):
        return Status.GOOD if code else Status.BAD
    if code is None:
        return _of_word(text, role)
    return code_status(code, codes) if codes else _of_code(code, role)


def _of_word(text: str, role: Role) -> Status | None:
    if (status := word_status(text)) is not None:
        return status
    fine = [gateways.NO_FAULT_WORDS]
    if role in (Role.GOOD_IF, Role.STATUS):
        fine.append(gateways.ALIVE_WORDS)
    if role is Role.STATUS:
        fine.append(gateways.MACHINE_WORDS)
    if any(words.fullmatch(plain(text)) for words in fine):
        return Status.GOOD
    return Status.BAD if gateways.FAULT_WORDS.fullmatch(plain(text)) else None


def _of_code(code: int, role: Role) -> Status | None:
    """Where the conventions agree, or the key belongs to one of them."""
    if role is Role.GOOD_IF:
        return None
    if role is Role.SIEMENS and 0 <= code < 4:
        return code_status(code, "siemens")
    if role is Role.PROFIBUS:
        return code_status(code >> 6 & 3, "siemens")
    if code >> 30:  # OPC UA and Ignition
        return code_status(code, "opc_ua") or None
    if role is Role.OPC_UA and 0x4000 <= code <= 0xFFFF:  # PubSub may send only the upper half
        return code_status(code << 16, "opc_ua")
    if role is Role.OPC_UA and (code == 0 or code >= 0x400):  # a code between those two is none of OPC UA's
        return Status.GOOD
    if 192 <= code < 256:
        return Status.GOOD
    if role is Role.QUALITY and (64 <= code < 128 or code in range(4, 33, 4) or code == 500):
        return code_status(code, "opc_da")
    return Status.BAD if 400 <= code < 600 else None


def _unclear(key: str, role: Role, said: Any) -> Finding:
    """The settings are the signal's own, since the same code may mean the opposite for its neighbours."""
    code = json.dumps(said, ensure_ascii=False) if type(said) is not float else quote(str(said))
    why = (
        f"the meaning of {quote(key)}: {_shown(said)} is not known; if it means good, give the signal "
        f"quality_field = {quote(key)}, quality_codes = {{ good = [{code}] }}; "
        f"if it is no quality, give it ignore_fields = [{quote(key)}]"
    )
    return Finding(Status.UNCERTAIN if role is Role.STATUS else Status.BAD, printable(why), unclear=True)


def _shown(said: Any) -> str:
    return json.dumps(said, ensure_ascii=False)[:60]
