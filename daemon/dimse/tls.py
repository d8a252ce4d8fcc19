"""TLS 1.2 or later, with a certificate from both ends."""

import socket
import ssl

import structlog

from chestnode.daemon.config import Tls
from chestnode.daemon.errors import StartError

log = structlog.get_logger()


def context(files: Tls, *, server_side: bool) -> ssl.SSLContext:
    """It trusts the site's own certificates, and none of the system's."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server_side else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version, made.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        made.load_verify_locations(files.trusted)
        made.load_cert_chain(files.certificate, files.key, password="")
    except OSError as error:
        named = f"{files.certificate}, {files.key} and {files.trusted}"
        raise StartError(
            f"Cannot use {named}: {error.strerror}. They must be PEM, and the key not encrypted."
        ) from None
    return made


class Acceptor:
    """Stands in for the listener's context. It reads the files for each connection, so that a renewed one counts."""

    def __init__(self, files: Tls) -> None:
        self._files = files
        context(files, server_side=True)

    def wrap_socket(self, connection: socket.socket, server_side: bool) -> ssl.SSLSocket:
        """pynetdicom would shake hands in its one accepting thread, where a silent caller holds up all others."""
        try:
            made = context(self._files, server_side=server_side)
        except StartError as error:
            log.error("a TLS caller was turned away", reason=str(error))
            connection.close()
            raise ConnectionAbortedError from error
        return made.wrap_socket(connection, server_side, do_handshake_on_connect=False)
