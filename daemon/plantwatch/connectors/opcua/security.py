"""The security modes and policies, by their names in the config."""

from pathlib import Path
from typing import Literal

from asyncua import ua

from plantwatch.values.errors import UserError

PRODUCT_URI = "urn:plantwatch"

Security = Literal["none", "sign", "sign_and_encrypt"]
Policy = Literal["Aes256Sha256RsaPss", "Aes128Sha256RsaOaep", "Basic256Sha256", "Basic256", "Basic128Rsa15"]

MODES: dict[Security, ua.MessageSecurityMode] = {
    "none": ua.MessageSecurityMode.None_,
    "sign": ua.MessageSecurityMode.Sign,
    "sign_and_encrypt": ua.MessageSecurityMode.SignAndEncrypt,
}
# Best first. The other two are deprecated, and used only where a source names one.
POLICIES: tuple[Policy, ...] = ("Aes256Sha256RsaPss", "Aes128Sha256RsaOaep", "Basic256Sha256")


def check_folder(security: Security, folder: Path | None) -> None:
    if security != "none" and folder is None:
        raise UserError(f'security "{security}" needs "certificates", the folder that "plantwatch cert new" makes')
