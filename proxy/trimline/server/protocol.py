"""uvicorn's fast HTTP parser, except for clients that offer to upgrade to HTTP/2.

Java's HttpClient makes that offer on every plain-HTTP request. The fast parser then drops the request's body, while
h11 declines the offer and reads on.
"""

import re

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_OFFERS_HTTP2 = re.compile(rb"\r\nupgrade: *h2c", re.IGNORECASE)


class Protocol(HttpToolsProtocol):
    _begun = False

    def data_received(self, data: bytes) -> None:
        is_first = not self._begun
        self._begun = True
        if is_first and _OFFERS_HTTP2.search(data.partition(b"\r\n\r\n")[0]):
            self._hand_over_to_h11(data)
        else:
            super().data_received(data)

    def _hand_over_to_h11(self, data: bytes) -> None:
        self.connections.discard(self)  # this one never hears of the close, and a shutdown would wait for it
        other = H11Protocol(self.config, self.server_state, self.app_state, self.loop)
        other.connection_made(self.transport)
        self.transport.set_protocol(other)
        other.data_received(data)
