"""What we know of the payloads of gateways: one table, by which both the source and `browse` read them.

No gateway is ever recognised as a whole, since most let users change their template. A key counts wherever it stands,
in any letter case, and with or without `_`, `-` and the like. Where an object has several for one purpose, the order
of the table decides.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple


class Role(Enum):
    VALUE = auto()
    TAG = auto()  # names what a record is of
    LOOSE_TAG = auto()  # the same, but outside a record it may as well number the message
    DEVICE = auto()  # names one of the publishers that share a topic
    RECORDS = auto()  # holds records, or an object that does
    UNIT = auto()
    HEX = auto()  # the end of a key whose value is in hexadecimal
    HEADER = auto()  # an object whose time and quality are those of the object around it
    CLUTTER = auto()  # about the transport, so `browse` leaves it out

    TIME = auto()
    LOOSE_TIME = auto()  # only if it holds a date with a time of day: `t` may be a temperature
    RELAY_TIME = auto()  # the same, of when it was passed on; only without any other

    QUALITY = auto()  # a flag, a word, or a code of OPC DA or Ignition
    STATUS = auto()  # the same, or a machine's state
    STATE = auto()  # a machine's state, or a word for a fault
    SIEMENS = auto()  # two bits
    PROFIBUS = auto()  # a byte, whose top two bits are Siemens's
    OPC_UA = auto()
    REPLY = auto()  # as in HTTP
    GOOD_IF = auto()
    BAD_IF = auto()
    UNCERTAIN_IF = auto()
    ERROR = auto()  # empty or zero, or else bad


TIMES = Role.TIME, Role.LOOSE_TIME, Role.RELAY_TIME
QUALITIES = tuple(role for role in Role if role.value >= Role.QUALITY.value)

GATEWAYS: dict[str, dict[Role, str]] = {
    "Scripts, Node-RED and templates": {
        Role.VALUE: "value val",
        Role.TAG: "tag tagName",
        Role.DEVICE: "deviceId device deviceName sensorId sensor machineId machine assetId asset serialNumber",
        Role.RECORDS: "records items readings measurements datapoints sensors data payload",
        Role.UNIT: "unit units uom engUnit",
        Role.HEADER: "meta metadata header properties",
        Role.TIME: "time timestamp ts dateTime timestampMs timeMs tsMs timestampUtc timeUtc unixTime measuredAt",
        Role.LOOSE_TIME: "date utc epoch sampleTime eventTime lastUpdate lastUpdated updatedAt lastSeen",
        Role.RELAY_TIME: "createdAt publishedAt sentAt",
        Role.QUALITY: "quality qual qlty qualities dataQuality valueQuality tagQuality opcQuality qualityFlag",
        Role.STATUS: "status sensorStatus valueStatus dataStatus tagStatus qualityStatus",
        Role.STATE: "state health connection connectionStatus commStatus deviceStatus availability",
        Role.GOOD_IF: "valid validity good isGood ok isOk online isOnline connected isConnected healthy available",
        Role.BAD_IF: "bad isBad invalid isInvalid stale isStale outdated expired offline timedOut failed fault faulty "
        "sensorFault isError hasError",
        Role.UNCERTAIN_IF: "uncertain isUncertain questionable substituted",
        Role.ERROR: "err errorCode errCode errno errorMessage errorMsg errMsg exception commError sensorError",
    },
    "OPC UA PubSub JSON, OPC Publisher": {
        Role.VALUE: "Value Body",
        Role.TAG: "NodeId DataSetWriterId DataSetWriterName",
        Role.DEVICE: "PublisherId",
        Role.RECORDS: "Messages",
        Role.TIME: "SourceTimestamp SourceTime",
        Role.RELAY_TIME: "ServerTimestamp",
        Role.STATUS: "Status",
        Role.OPC_UA: "StatusCode",
        Role.CLUTTER: "MessageId SequenceNumber MetaDataVersion MinorVersion SourcePicoseconds "
        "ServerPicoseconds UaType",
    },
    "Neuron": {
        Role.LOOSE_TAG: "name DisplayName",
        Role.DEVICE: "node",
        Role.RECORDS: "tags",
        Role.ERROR: "error errors",
        Role.CLUTTER: "metas",
    },
    "Kepware IoT Gateway": {
        Role.VALUE: "v",
        Role.LOOSE_TAG: "id",
        Role.RECORDS: "values",
        Role.LOOSE_TIME: "t",
        Role.QUALITY: "q",
    },
    "Siemens Industrial Edge": {
        Role.VALUE: "val",
        Role.RECORDS: "vals records",
        Role.SIEMENS: "qc",
        Role.PROFIBUS: "qx",
        Role.CLUTTER: "seq rseq mdHashVer",
    },
    "Ignition, and Sparkplug as JSON": {
        Role.RECORDS: "metrics",
        Role.QUALITY: "qualityCode",
        Role.BAD_IF: "isNull",
    },
    "Litmus Edge": {Role.TAG: "tagName tagId", Role.GOOD_IF: "success"},
    "Advantech": {Role.RECORDS: "d"},
    "ChirpStack": {Role.CLUTTER: "rxInfo txInfo deviceInfo deduplicationId devAddr devEui fCnt fPort adr"},
    "The Things Stack": {
        Role.RELAY_TIME: "received_at",
        Role.CLUTTER: "rx_metadata end_device_ids correlation_ids network_ids version_ids frm_payload session_key_id",
    },
    "IO-Link masters": {
        Role.VALUE: "data",
        Role.HEX: "pdin pdout",
        Role.REPLY: "code",
        Role.GOOD_IF: "valid isValid",
        Role.CLUTTER: "cid eventno",
    },
}

OPC_UA_KEYS = {"datasetwriterid", "sourcetimestamp"}  # beside one of these, a `Status` is a StatusCode

# What a payload may say, beyond the quality words of `values.quality`. These are matched against `plain` text.
FAULT_WORDS = re.compile(
    r".*(error|fault|fail|timeout|timedout|offline|stale|disconnect|unreachable|unavailable|lost|broken|invalid).*"
    r"|err|nok|down|dead|old|outdated|expired|outofservice|(not?|un)(ok|good|valid|connect|comm|data|respon|health).*"
)
NO_FAULT_WORDS = re.compile(r"no(error|fault)s?|none|okay|success(ful)?")
ALIVE_WORDS = re.compile(r"healthy|online|connected|up|alive|active|available|ready|on")
MACHINE_WORDS = re.compile(
    r"off|run(ning)?|stop(ped|ping)?|start(ed|ing)?|idle|standby|auto(matic)?|manual|open|closed"
)


def plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text[:200]).lower()


_ROLES = {plain(key): role for rows in GATEWAYS.values() for role, keys in rows.items() for key in keys.split()}
_RANKS = {key: rank for rank, key in enumerate(_ROLES)}
_HEX_ENDINGS = tuple(key for key, role in _ROLES.items() if role is Role.HEX)


class Known(NamedTuple):
    plain: str
    role: Role | None


@lru_cache(maxsize=1 << 15)
def _known(key: str) -> Known:
    return Known(name := plain(key), _ROLES.get(name))


def known(key: str) -> Known:
    return _known(key[:200])  # so that the cache stays small


def is_hex_key(path: str) -> bool:
    return plain(path[-100:]).removesuffix("data").endswith(_HEX_ENDINGS)


def keys_for(roles: Mapping[str, Role | None], *wanted: Role) -> list[str]:
    """Of an object's keys, those with these roles, the most usual first."""
    found = [key for key, role in roles.items() if role in wanted]
    return sorted(found, key=lambda key: (wanted.index(roles[key]), _RANKS[known(key).plain]))


def roles_of(keys: Iterable[str]) -> dict[str, Role]:
    """Only the keys that have one."""
    return {key: role for key in keys if (role := known(key).role)}


@lru_cache(maxsize=1 << 15)
def owner_of(key: str) -> tuple[str, Role] | None:
    """For a key such as `flow_quality` or `flowTs`: the plain name of the field that it speaks of, and its role."""
    for cut in re.finditer(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])", key):
        role = _ROLES.get(plain(key[cut.end() :]))
        if role and (role in QUALITIES or role in TIMES) and role not in (Role.STATE, Role.REPLY):
            return plain(key[: cut.start()]), Role.LOOSE_TIME if role in TIMES else role  # `run_time` is no date
    return None
