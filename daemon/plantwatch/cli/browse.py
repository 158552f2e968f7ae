"""`plantwatch browse`: what a server or broker has to offer, as lines for a config."""

from typing import Annotated, Any

import typer

from plantwatch.runtime.loop import run_async
from plantwatch.values import settings
from plantwatch.values.config_lines import printable, signal_line
from plantwatch.values.errors import UserError
from plantwatch.values.progress import progress_bar


def _opcua(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="OPC UA")


def _mqtt(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="MQTT")


def browse_command(
    url: Annotated[str, typer.Argument(help="opc.tcp://HOST:PORT, mqtt://HOST:PORT or mqtts://HOST:PORT")],
    source: Annotated[str | None, typer.Option(help="The source's name in the lines. Default: dcs, or broker.")] = None,
    username: Annotated[str | None, typer.Option(help="Who to log in as.")] = None,
    password_file: Annotated[str | None, typer.Option(help="A file that holds the password.")] = None,
    password_env: Annotated[str | None, typer.Option(help="An environment variable that holds the password.")] = None,
    security: Annotated[str | None, _opcua("none, sign or sign_and_encrypt (the default with a login).")] = None,
    policy: Annotated[str | None, _opcua("Default: the best that the server offers.")] = None,
    certificates: Annotated[str, _opcua('The folder that "plantwatch cert new" made.')] = "certificates",
    allow_expired: Annotated[bool, _opcua("Accept a trusted certificate that is out of date.")] = False,
    allow_plain_password: Annotated[bool, _opcua("Send the password even if it cannot be encrypted.")] = False,
    user_certificate: Annotated[str | None, _opcua("Log in with this certificate.")] = None,
    user_key: Annotated[str | None, _opcua("The user certificate's key.")] = None,
    under: Annotated[str | None, _opcua("List only what is below this node.")] = None,
    topic: Annotated[str, _mqtt("The topic filter to listen to.")] = "#",
    seconds: Annotated[float, _mqtt("How long to listen.")] = 10.0,
    ca: Annotated[str | None, _mqtt("The authority that signed the broker's certificate.")] = None,
    certificate: Annotated[str | None, _mqtt("Our client certificate.")] = None,
    private_key: Annotated[str | None, _mqtt("The client certificate's key.")] = None,
) -> None:
    """List an OPC UA server's variables, or the tags heard on a broker, as lines to paste into a config."""
    table: dict[str, Any] = {"url": url, "username": username}
    table |= {"password_file": password_file, "password_env": password_env}
    scheme = url.partition("://")[0].lower()
    if scheme == "opc.tcp":
        security = security or ("sign_and_encrypt" if username or user_certificate or policy else "none")
        table |= {"security": security, "policy": policy, "certificates": certificates, "allow_expired": allow_expired}
        table |= {"user_certificate": user_certificate, "user_key": user_key}
        table |= {"allow_plain_password": allow_plain_password}
        with progress_bar("browsing the server"):
            lines = run_async(_browse_server(table, under, source or "dcs"))
    elif scheme in ("mqtt", "mqtts", "tcp", "ssl"):
        table |= {"ca": ca, "certificate": certificate, "private_key": private_key}
        with progress_bar(f"listening for {seconds:g} s"):
            lines = run_async(_browse_broker(table, topic, seconds, source or "broker"))
    else:
        raise UserError("the address must begin with opc.tcp://, mqtt:// or mqtts://")
    print("\n".join(lines))


async def _browse_server(table: dict[str, Any], under: str | None, source: str) -> list[str]:
    # Each protocol's library is loaded only when it is used.
    from plantwatch.connectors.opcua.browse import browse_server
    from plantwatch.connectors.opcua.connect import FAILURES, explain
    from plantwatch.connectors.opcua.source import OpcUaSettings

    login = settings.convert(table | {"kind": "opcua"}, OpcUaSettings).login()
    try:
        found = await browse_server(login, under)
    except FAILURES as error:
        raise UserError(explain(error, login)) from None
    lines: list[str] = []
    taken: set[str] = set()
    for each in found:
        comment = f"{'/'.join(each.path)}{f' {each.field}' if each.field else ''}: {each.reading}"
        given = {"source": source, "node": each.node, "field": each.field, "unit": each.unit}
        keys = {key: text for key, text in given.items() if text}
        label = f"{each.path[-1]}.{each.field or ''}"
        lines.append(signal_line(label, keys, comment, taken) if each.readable else f"# {printable(comment)}")
    return lines or [f"# No variable with a number in it was found below {under or 'Objects'}"]


async def _browse_broker(table: dict[str, Any], topic: str, seconds: float, source: str) -> list[str]:
    from plantwatch.connectors.mqtt.browse import browse_broker
    from plantwatch.connectors.mqtt.source import MqttSettings
    from plantwatch.connectors.sparkplug.browse import find_metrics
    from plantwatch.connectors.sparkplug.spb import NAMESPACE

    broker = settings.convert(table | {"kind": "mqtt"}, MqttSettings)
    return await browse_broker(broker, topic, seconds, source, {NAMESPACE: find_metrics})
