"""Link types that only scapy knows, such as PPP and Wi-Fi with radio headers."""

import logging

logging.getLogger("scapy").setLevel(logging.CRITICAL)

from scapy.config import conf  # noqa: E402
from scapy.layers import dot11, inet, inet6, ppi, ppp  # noqa: E402, F401


def is_known(link: int) -> bool:
    return link in conf.l2types.num2layer


def ip_offset(link: int, data: bytes) -> int | None:
    try:
        layers = conf.l2types.num2layer[link](data).iterpayloads()
        ip = next((layer for layer in layers if isinstance(layer, inet.IP | inet6.IPv6)), None)
    except Exception:  # a dissector may raise anything on a packet that is cut or malformed
        return None
    return data.find(ip.original) if ip is not None and ip.original in data else None
